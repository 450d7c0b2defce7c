// Turns a request into a plan. What it may draw on is set for the whole process: bundles, and leave to compile.
#pragma once
#include "api/plan.hpp"
#include "support/system.hpp"
#include "tune/trials.hpp"

namespace ws {

/// Takes the database's choice, else a bundle's, else the cheapest candidate. While compiling is off and that
/// choice's kernels are not at hand, it counts a miss and takes the best that are; with none, it throws Error.
Plan make_plan(std::shared_ptr<Device> device, const Request& request, int spare = 0);

/// The first of those choices, without compiling or loading it.
Candidate preferred_candidate(const Request& request);

/// Compiles the plans' kernels on all cores, even while compiling is off, and keeps them loaded.
void preload(Device& device, std::span<const Request> requests, Observer& observer);

/// Reads the whole bundle into memory. Throws InputError if it is damaged.
void load_bundle(const fs::path& folder);

void allow_compiling(bool allowed);
size_t misses();

/// Rises whenever a request might get another plan than before, so that caches of plans know to empty themselves.
u64 planning_epoch();
void start_planning_epoch();

}  // namespace ws
