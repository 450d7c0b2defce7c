// An operation's problem and configuration flags, and the sweep over their values.
#pragma once
#include "flags.hpp"

namespace ws::cli::profiler {

/// The flags that were given, by their first names, each with one of its values in its plainest spelling.
class Point {
 public:
  void set(std::string_view name, std::string value) { values_[std::string(name)] = std::move(value); }

  bool has(const std::string& name) const { return values_.contains(name); }
  std::string text(const std::string& name, const std::string& fallback = "") const {
    return has(name) ? values_.at(name) : fallback;
  }
  i64 number(const std::string& name, i64 fallback = 0) const {
    return has(name) ? std::stol(values_.at(name)) : fallback;
  }

 private:
  std::map<std::string, std::string> values_;
};

/// In the order of the report and the CSV's columns.
std::vector<std::string> flag_names(compat::Operation operation);

/// The Cartesian product, in which the first flag changes fastest.
class Sweep {
 public:
  /// Throws InputError for a bad value, or too many points.
  Sweep(compat::Operation operation, Flags& flags, u64 seed);

  size_t size() const { return size_; }
  Point operator[](size_t index) const;

 private:
  std::vector<std::pair<std::string, std::vector<std::string>>> axes_;
  size_t size_ = 1;
};

/// What one caller sends for --stride_h by mistake.
constexpr std::string_view kUnfilledStride = "{stride_h}";

}  // namespace ws::cli::profiler
