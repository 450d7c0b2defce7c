// One launch of the pooling kernel.
#pragma once
#include "abi/pool.hpp"
#include "plan/candidate.hpp"

namespace ws::pool {

/// A pass pools `problem`, which is the whole one or a part of it, and is never validated.
class PoolPass {
 public:
  /// With `slices`, each share of the windows' cells has a result of its own, and those follow one another.
  PoolPass(Problem problem, int alignment, int sharers, bool is_last, i64 slices = 1);
  /// The last pass of a problem that is taken in slices, whose results have this type.
  static PoolPass joining(const Problem& whole, Type type, int alignment, i64 slices);
  /// The one pass in which a thread takes so many neighbouring outputs, as `refuse_strips` allows.
  static PoolPass in_strips(const Problem& problem, int alignment, int pixels);

  const Config& config() const { return config_; }
  /// Of one slice.
  i64 blocks() const;
  /// In a window, counted in runs.
  i64 cells() const { return cells_; }
  size_t result_bytes() const;

  double estimate_us(const Target& target) const;
  Pass make(const Problem& whole, Ref from, Ref to) const;

 private:
  template <class Real>
  Pass make_for(const Problem& whole, Ref from, Ref to) const;
  i64 owners() const;
  /// The instructions of a thread that takes a strip.
  double strip_instructions() const;

  Problem problem_;
  Config config_;
  i64 slices_, cells_, cell_step_ = 0;
};

/// One whose cells a thread takes with no loop.
bool is_small_window(const Problem& problem);
Refusal refuse_strips(const Problem& problem, int pixels);

}  // namespace ws::pool
