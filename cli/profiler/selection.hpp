// Which kernels the names, patterns and filters ask for.
#pragma once
#include "space.hpp"

namespace ws::cli::profiler {

/// One whole name, or one signature whose kernels the patterns choose among.
struct Selection {
  compat::Name name;
  std::string text;  ///< of a whole name; else empty
};

struct Match {
  std::string name;
  Candidate candidate;
  Point arguments;  ///< those that were passed in, and the configuration's
};

class Selector {
 public:
  Selector(compat::Operation operation, const Options& options);

  /// Those that may have a kernel at this point. It needs no GPU.
  std::vector<Selection> selections(const Point& point) const;

  /// Throws InputError if a whole name has no kernel that can run the problem.
  std::vector<Match> matches(const Selection& selection, const Point& point, const Point& arguments,
                             Request request) const;

 private:
  bool is_ignored(std::string_view name) const;
  std::vector<compat::Geometry> geometries(const Point& point) const;

  std::vector<std::string> patterns_, ignored_;
  std::vector<Selection> whole_, catalogue_;
};

/// By flag: each tensor as `type:layout`.
std::map<std::string, std::string> tensors_of(const compat::Signature& signature);

/// Whether the pattern's pieces, which * separates, occur in the name in order.
bool name_matches(std::string_view name, std::string_view pattern);

}  // namespace ws::cli::profiler
