// The configuration and arguments of the pass that finishes split-K.
#pragma once
#include "abi/views.hpp"

namespace ws::reduce {

struct Config {
  Type input = Type::f16;
  int run = 1;            ///< the columns that a thread takes
  bool flat_sums = true;  ///< their rows have one stride
  ResultForm result;
};

/// Blocks that wait for the first pass gather on the multiprocessors that it leaves idle. Fewer large ones fit there.
constexpr int kThreads = 256;

template <class Real>
struct Arguments {
  View sums;  ///< of the first slice
  i64 slice_stride = 0;
  Divisor bundle;  ///< batches whose sums lie in one matrix, `diagonal` bytes apart
  i64 diagonal = 0;
  int slices = 0, count = 0;
  Divisor together, apart;  ///< their product is a row's runs; so many go to neighbouring threads
  Divisor rows;             ///< in a batch
  Divisor sharers;          ///< lanes that take a run's slices in turn
  Result<Real> result;
};

}  // namespace ws::reduce
