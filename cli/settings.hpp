// What the command line asked for.
#pragma once
#include <optional>
#include <string>
#include <vector>

#include "device/device.hpp"
#include "plan/search.hpp"
#include "problem/workload.hpp"
#include "tune/database.hpp"
#include "tune/tuner.hpp"

namespace ws::cli {

enum ExitStatus : int { kFine = 0, kFailed = 1, kBadInput = 2 };

struct Settings {
  std::vector<std::string> what;  ///< problems and workload files; for `run`, then NAME=FILE
  std::string only;
  std::string device, target, kernel, max_workspace;
  u64 seed = 0;
  size_t count = 300;  ///< of the layers that `cliffs` draws
  bool json = false;

  Effort effort = Effort::quick;
  bool no_tune = false, alone = false;
  bool all = false, shrink = false;
  std::string output, format, name;
  std::string ray;
  std::string html, csv, baseline;
  std::string gpu;  ///< a pattern for the database's devices
  std::optional<int> older_than;
  bool dry_run = false;

  std::string model;
  std::vector<std::string> hold_out;
  int seconds = 600;
  size_t few = kQuickCandidates;

  bool emulated() const { return device == "emulator"; }
  /// --target without the emulator: there is a GPU to plan for, and nothing to run on.
  bool only_plans() const { return !target.empty() && !emulated(); }

  /// Throws InputError for a malformed flag. It touches no GPU.
  void validate() const;

  std::vector<Row> rows() const;
  std::shared_ptr<Device> open_device() const;
  /// The target, else this machine's GPU, else an H100.
  Target planning_target() const;
  /// The same, where --target may be a list.
  std::vector<Target> planning_targets() const;
  Request request(const Problem& problem, const Target& for_target) const;
};

/// Whether `name` contains `pattern`, or matches it if that has *, ? or [.
bool matches(const std::string& name, const std::string& pattern);

}  // namespace ws::cli
