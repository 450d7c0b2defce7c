// Winograd's products on sm_90a, from the parts of hopper.cuh. A tile is a patch of 128 groups. At each point, it is an
// ordinary convolution over the other axes, of the transformed input with the transformed filter.
#pragma once
#include "epilogue/boxes.cuh"
#include "load/halo.cuh"
#include "load/matrix.cuh"
#include "mma/points.cuh"
#include "scheduler/guard.cuh"
#include "scheduler/points.cuh"

namespace ws::winograd {

template <Config C>
constexpr hopper::Config kGemm = C.gemm;
template <Config C>
constexpr hopper::Config kHalfGemm = half_of(C.gemm);
template <Config C>
constexpr hopper::Config kEpilogue = epilogue_of(C);

/// Where a warp's 16 groups lie in the result, for one slice.
template <Config C>
struct SliceRows {
  static constexpr bool kInOneImage = true;
  hopper::Patch<kGemm<C>> first;
  int slice, slices;
  struct Box {
    int at[5];
  };

  /// Along the height, a box's two rows are a group apart, which its tensor map says.
  WS_DEVICE Box box(int /*block*/, int column) const {
    return {{column, first.x, C.along_time ? first.y : at(), C.along_time ? at() : first.z, first.image}};
  }
  WS_DEVICE int at() const { return (C.along_time ? first.z : first.y) * C.outputs + slice; }
  WS_DEVICE u32 inside(const hopper::Params& /*p*/, const hopper::MomentsTarget& target, int /*block*/) const {
    const int below = at() >= slices ? 0 : C.along_time ? target.height - first.y : 1 + int(at() + C.outputs < slices);
    const u32 line = (1U << smaller(larger(target.width - first.x, 0), 8)) - 1;
    return (below > 0 ? line : 0) | (below > 1 ? line << 8 : 0);
  }
  WS_DEVICE int image(const hopper::Params& /*p*/, int /*block*/, int /*i*/) const { return first.image; }
};

template <Config C>
class Kernel {
 public:
  using Args = GuardedArguments<hopper::Arguments<hopper::maps_for(C.gemm.chain) + int(C.measures)>>;

  WS_DEVICE explicit Kernel(const Args& args) : preamble_(args.preamble), p_(args.rest.params), maps_(args.rest.maps) {}

  WS_DEVICE void run() {
    set_up();
    if (transforms_are_spoilt(preamble_)) return;
    if (warp_ >= kConsumerWarps) {
      ptx::setmaxnreg_dec<24>();
      if (warp_ == kConsumerWarps && ptx::elect_sync()) produce();
      LoaderA::template run_own_warps<PointScheduler<C>>(warp_ - kConsumerWarps - 1, p_, maps_, shared_);
    } else {
      ptx::setmaxnreg_inc<240>();
      consume();
    }
  }

 private:
  using LoaderA = hopper::HaloLoader<kGemm<C>>;
  using WholeB = hopper::MatrixLoaderB<kGemm<C>>;
  using HalfB = hopper::MatrixLoaderB<kHalfGemm<C>>;
  using Reader = typename LoaderA::Reader;
  using Epilogue = hopper::BoxEpilogue<kEpilogue<C>, SliceRows<C>>;
  using Products = PointProducts<C.outputs, C.gemm.tile_n, has_stash(C)>;
  template <int Index>
  using Slice = typename Products::template Slice<Index>;
  static constexpr int kBoxes = hopper::Layout(kEpilogue<C>).boxes;
  static constexpr hopper::Layout kLayout{C.gemm};
  static constexpr int kStageBytes = kLayout.stage_bytes, kStashOffset = stash_offset(C),
                       kEpilogueOffset = epilogue_offset(C);
  static constexpr int kTaps = C.gemm.window_h * C.gemm.window_w;
  static constexpr int kZero = C.outputs, kInfinity = C.outputs + 1;

  WS_DEVICE void set_up() const {
    if (warp_ == 0 && ptx::elect_sync()) {
      pipeline_.init(kConsumerWarps);
      LoaderA::init_barriers(shared_);
      Epilogue::init_barriers(shared_ + kEpilogueOffset);
      ptx::fence_mbarrier_init();
    }
    if (warp_ == kConsumerWarps && ptx::elect_sync()) {
      ptx::prefetch_tensormap(maps_[hopper::kMapA]);
      ptx::prefetch_tensormap(maps_[hopper::kMapB]);
      Epilogue::prefetch_maps(maps_);
    }
    if constexpr (C.gemm.cluster_m > 1) ptx::sync_cluster();
    else ptx::sync_block();
  }

  WS_DEVICE void produce() {
    WS_NO_UNROLL
    for (PointScheduler<C> scheduler(p_); scheduler.has_tile(); scheduler.advance()) {
      const hopper::Tile tile = scheduler.tile();
      const int whole = p_.channels - (C.half_block ? C.gemm.tile_k / 2 : 0);
      WS_NO_UNROLL
      for (int k = 0; k < whole; k += C.gemm.tile_k) load_taps<false>(tile, maps_[hopper::kMapB], k, scheduler.point());
      if constexpr (C.half_block) load_taps<true>(tile, preamble_.half_filter, whole, scheduler.point());
    }
    pipeline_.finish();
  }

  template <bool IsHalf>
  WS_DEVICE void load_taps(const hopper::Tile& tile, const TensorMap& map, int k, int point) {
    const Either<IsHalf, HalfB, WholeB> b(p_, tile);
    WS_NO_UNROLL
    for (int tap = 0; tap < kTaps; ++tap) {
      b.load(stage(), map, pipeline_.acquire(b.edge.bytes()), {k, point * kTaps + tap});
      pipeline_.advance();
    }
  }

  /// All slices but one are stored while the tensor cores work on a later product, and the last on the next tile's.
  WS_DEVICE void consume() {
    Reader a(shared_, warp_ / 4);
    Epilogue epilogue(p_, maps_, shared_ + kEpilogueOffset, warp_, lane_);
    TileScheduler<C> scheduler(p_);
    const auto start_slice = [&](int slice) {
      const hopper::Tile tile = scheduler.tile();
      epilogue.start_tile(tile, {a.rows(p_, tile, warp_ % 4).first, slice, preamble_.slices});
    };
    WS_NO_UNROLL
    for (bool follows = false;; follows = true) {
      const bool narrow = scheduler.is_narrow();
      multiply_and_store<0, C.outputs - 1>(a, narrow, epilogue, scheduler.has_tile(), follows);
      if (follows) epilogue.finish_tile();
      if (!scheduler.has_tile()) break;
      if constexpr (has_stash(C)) products_.stash_first();
      multiply<1>(a, narrow);
      if constexpr (C.outputs == 4) {
        multiply<2>(a, narrow);
        start_slice(1);
        epilogue.prefetch();
        multiply<3>(a, narrow);
        products_.mix();
        // This frees registers for the next product.
        WS_NO_UNROLL
        for (int box = 0; box < kBoxes; ++box) epilogue.finish_box(Slice<1>{products_}, box);
        products_.mix_even_slices();
        start_slice(2);
        multiply_and_store<kZero, 2>(a, narrow, epilogue);
      } else {
        products_.mix();
        multiply<kZero>(a, narrow);
      }
      products_.template add_to_slice<kZero>();
      start_slice(0);
      multiply_and_store<kInfinity, 0>(a, narrow, epilogue);
      products_.template add_to_slice<kInfinity>();
      start_slice(C.outputs - 1);
      scheduler.advance();
    }
    epilogue.drain();
  }

  template <int Point>
  WS_DEVICE void multiply(Reader& a, bool narrow) {
    products_.template start<Point>();
    finish_product<Point>(a, narrow, 0);
  }

  /// The slice's prefetch and its boxes are spread among the product's k-blocks.
  template <int Point, int Stored>
  WS_DEVICE void multiply_and_store(Reader& a, bool narrow, Epilogue& epilogue, bool multiplies = true,
                                    bool stores = true) {
    products_.template start<Point>();
    const int last = multiplies ? whole_k_blocks() - 1 : 0, step = larger(last / (kBoxes + 1), 1);
    int k_block = 0;
    WS_NO_UNROLL
    for (int box = -1; stores && box < kBoxes; ++box) {
      const int end = smaller(1 + (box + 1) * step, last);
      if (k_block < end) main_loop<Point, false>(a, narrow, k_block, end);
      k_block = end;
      if (box < 0) epilogue.prefetch();
      else epilogue.finish_box(Slice<Stored>{products_}, box);
    }
    if (multiplies) finish_product<Point>(a, narrow, k_block);
  }

  /// While one warpgroup waits for the end of a product, the other keeps the tensor cores busy.
  template <int Point>
  WS_DEVICE void finish_product(Reader& a, bool narrow, int k_block) {
    const int whole = whole_k_blocks();
    main_loop<Point, false>(a, narrow, k_block, whole);
    if constexpr (C.half_block) main_loop<Point, true>(a, narrow, whole, whole + kTaps);
    ptx::wgmma_wait<0>();
    release_previous(a);
  }

  WS_DEVICE int whole_k_blocks() const { return p_.order.k_blocks - (C.half_block ? kTaps : 0); }

  /// It takes at least one k-block, and leaves the last in flight.
  template <int Point, bool IsHalf>
  WS_DEVICE void main_loop(Reader& a, bool narrow, int k_block, int end) {
    using B = Either<IsHalf, HalfB, WholeB>;
    constexpr int kSlices = C.gemm.tile_k / 16 >> int(IsHalf),
                  kSkippedBytes = (C.gemm.tile_n - C.narrow_n) * kLayout.b_row >> int(IsHalf);
    WS_NO_UNROLL
    do {
      const auto operand = a.acquire(stage());
      pipeline_.wait_until_full();
      if (!narrow) products_.template multiply<Point, C.gemm.tile_n, kSlices>(operand, B::operand(stage()));
      else if constexpr (C.narrow_n > 0)
        products_.template multiply<Point, C.narrow_n, kSlices>(operand, B::operand(stage() + kSkippedBytes));
      ptx::wgmma_wait<1>();
      if (k_block > 0) release_previous(a);
      pipeline_.advance();
      a.advance();
    } while (++k_block < end);
  }

  WS_DEVICE u32 stage() const { return shared_ + pipeline_.slot() * kStageBytes; }

  WS_DEVICE void release_previous(const Reader& a) const {
    pipeline_.release_previous(lane_);
    a.release_previous(lane_);
  }

  Products products_{ptx::shared_base() + kStashOffset};
  const Preamble& preamble_;
  const hopper::Params& p_;
  const TensorMap* maps_;
  const u32 shared_ = ptx::shared_base();
  const int warp_ = int(ptx::shuffle(ptx::thread_index() / 32, 0)), lane_ = ptx::thread_index() % 32;
  Pipeline<C.gemm.stages, C.gemm.cluster_m> pipeline_{shared_ + kLayout.barriers};
};

}  // namespace ws::winograd
