// The parts that make the Hopper kernel a quantised, swapped or grouped GEMM.
#pragma once
#include "epilogue/slices.cuh"
#include "hopper.cuh"
#include "load/grouped.cuh"
#include "load/scales.cuh"
#include "mma/decoding.cuh"
#include "mma/scaled.cuh"

namespace ws::hopper {

template <const Config& C>
struct ProductParts {
  static constexpr bool kGrouped = C.product.group_axis != GroupAxis::none,
                        kCutsRows = C.product.group_axis == GroupAxis::m;
  static constexpr bool kScaled = C.product.is_scaled(), kSliced = C.product.cluster_k > 1;

  using Scheduler = Either<kGrouped, GroupScheduler<C>, Either<kSliced, SliceScheduler<C>, PersistentScheduler<C>>>;
  using Unscaled = Either<kGrouped, Either<kCutsRows, RowGroupLoader<C>, TermGroupLoader<C>>, MatrixLoader<C>>;
  using LoaderA = Either<kScaled, WithScales<C, Unscaled>, Unscaled>;
  using Mma = Either<C.product.decodes(), DecodingMma<C>, Either<kScaled, ScaledMma<C>, WarpgroupMma<C>>>;
  using Boxes = BoxEpilogue<C, typename LoaderA::Reader::Rows>;

  using Kernel = Gemm<Scheduler, LoaderA, MatrixLoaderB<C>, Mma, Either<kSliced, AfterSlices<C, Boxes>, Boxes>>;
};

}  // namespace ws::hopper
