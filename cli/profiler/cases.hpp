// A signature at a point of the sweep, as one of warpsmith's problems.
#pragma once
#include "selection.hpp"

namespace ws::cli::profiler {

struct Case {
  Point arguments;  ///< every problem flag, with defaults filled in
  std::optional<Problem> problem;
  std::string trouble;       ///< why there is no problem
  bool invalid = false;      ///< the trouble is in the sizes, and not something that warpsmith lacks
  i64 bytes = 0, flops = 0;  ///< by cutlass_profiler's formulas
};

Case make_case(const Selection& selection, const Point& point);

}  // namespace ws::cli::profiler
