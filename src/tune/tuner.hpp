// The search: check candidates, time those that are right, and store the winner.
#pragma once
#include "tune/choice.hpp"
#include "tune/trials.hpp"

namespace ws {

constexpr size_t kQuickCandidates = 8;

struct Tuned {
  std::string kernel;
  double us = 0;
  std::vector<Trial> trials;  ///< none if the database already had the answer
  std::optional<std::string> store_error;
};

/// The candidates that a search at this effort may try, in order.
std::vector<Candidate> shortlist(const Request& request, Effort effort);

/// Throws InputError on the emulator, and Error if no candidate is right.
Tuned tune(Device& device, const Request& request, Effort effort, Observer& observer);

/// Checks the candidates, or with `until_right` only until one is, and races those that are right.
Tuned time_candidates(Device& device, const Problem& problem, std::span<const Candidate> candidates, bool until_right,
                      Observer& observer);

/// The same, and it stores the winner.
Tuned search(Device& device, const Request& request, std::span<const Candidate> candidates, Effort effort,
             Observer& observer);

}  // namespace ws
