// Ends split-K within a cluster. The other blocks send their sums to the first one's shared memory, and it adds them in
// order as its epilogue reads its own. That takes no workspace and no second launch.
#pragma once
#include "element.cuh"
#include "scheduler/slices.cuh"

namespace ws::hopper {

template <const Config& C, class Epilogue>
class AfterSlices : public Epilogue {
 public:
  using Epilogue::Epilogue;

  WS_DEVICE void prefetch() {
    if (Scheduler::slice() == 0) Epilogue::prefetch();
  }

  template <class Mma>
  WS_DEVICE void finish(const Mma& mma) {
    if (Scheduler::slice() > 0) return send(mma);
    ptx::mbarrier_wait(Scheduler::barrier(), 0);
    Epilogue::finish(Totals<Mma>{mma});
  }

 private:
  using Scheduler = SliceScheduler<C>;
  using Sum = AccumulatorOf<C.input>;
  static constexpr int kThreads = 32 * C.warps, kCount = C.tile_m * C.tile_n / kThreads;

  /// Of four of this thread's sums.
  WS_DEVICE static u32 place(u32 slice, int first) {
    return Scheduler::barrier() + 16 + 16 * (((slice - 1) * kCount + first) / 4 * kThreads + ptx::thread_index());
  }

  template <int First = 0, class Mma>
  WS_DEVICE static void send(const Mma& mma) {
    u32 v[8];
    mma.template read<First>(v);
    WS_UNROLL
    for (int i = 0; i < 8; i += 4)
      ptx::store_async(place(Scheduler::slice(), First + i), {v[i], v[i + 1], v[i + 2], v[i + 3]}, Scheduler::barrier(),
                       0);
    if constexpr (First + 8 < kCount) send<First + 8>(mma);
  }

  template <class Mma>
  struct Totals {
    const Mma& mma;

    template <int First>
    WS_DEVICE void read(u32 (&v)[8]) const {
      mma.template read<First>(v);
      WS_UNROLL
      for (int at = 0; at < 8 * (C.product.cluster_k - 1); at += 4) {
        const auto sums = ptx::load_shared<Pack<Sum, 4>>(place(1 + at / 8, First + at % 8));
        WS_UNROLL
        for (int i = 0; i < 4; ++i) v[at % 8 + i] = bit_cast<u32>(bit_cast<Sum>(v[at % 8 + i]) + sums.v[i]);
      }
    }
  };
};

}  // namespace ws::hopper
