// A workload: a CSV file of named problems.
#pragma once
#include <span>
#include <string>
#include <vector>

#include "problem/problem.hpp"
#include "support/system.hpp"

namespace ws {

constexpr size_t kMaxWorkloadBytes = 64 << 20;

struct Row {
  std::string name;
  Problem problem;
  double count = 1;      ///< its weight in totals
  std::string workload;  ///< its file's name without folder or extension, if it came from one
};

/// These throw InputError, naming the line.
std::vector<Row> parse_workload(std::string_view bytes);
std::vector<Row> read_workload(const fs::path& path);

/// A workload file with these rows, and a column for each key that any has. Their names must need no quotes.
std::string to_workload(std::span<const Row> rows);

/// From a workload file's path, or from a problem's text. Sizes in either may be ranges.
std::vector<Row> read_rows(const std::string& what);

}  // namespace ws
