// The parts that make the Hopper kernel a quantised or grouped GEMM.
#pragma once
#include "hopper.cuh"
#include "load/grouped.cuh"
#include "load/scales.cuh"
#include "mma/decoding.cuh"
#include "mma/scaled.cuh"

namespace ws::hopper {

template <const Config& C>
struct ProductParts {
  static constexpr GroupAxis kAxis = C.product.group_axis;

  using Scheduler = Either<kAxis == GroupAxis::none, PersistentScheduler<C>, GroupScheduler<C>>;
  using Unscaled = Either<kAxis == GroupAxis::none, MatrixLoader<C>, Either<kAxis == GroupAxis::m, RowGroupLoader<C>, TermGroupLoader<C>>>;
  using LoaderA = Either<C.product.is_scaled(), WithScales<C, Unscaled>, Unscaled>;
  using Mma = Either<C.product.decodes(), DecodingMma<C>, Either<C.product.is_scaled(), ScaledMma<C>, WarpgroupMma<C>>>;

  using Kernel = Gemm<Scheduler, LoaderA, MatrixLoaderB<C>, Mma, BoxEpilogue<C, typename LoaderA::Reader::Rows>>;
};

}  // namespace ws::hopper
