// The search: check candidates, time those that are right, and store the winner.
#pragma once
#include "tune/choice.hpp"
#include "tune/trials.hpp"

namespace ws {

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

/// The search itself, among given candidates.
Tuned search(Device& device, const Request& request, std::span<const Candidate> candidates, Effort effort,
             Observer& observer);

}  // namespace ws
