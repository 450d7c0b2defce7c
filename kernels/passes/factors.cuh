// What a group norm with given moments does to each channel of each image, as three numbers. A thread takes a channel.
#pragma once
#include "abi/winograd.hpp"
#include "norm/moments.cuh"
#include "scheduler/dependent_launch.cuh"

namespace ws::winograd::factors {

template <Config C>
class Kernel {
 public:
  using Args = Arguments;

  WS_DEVICE explicit Kernel(const Args& args) : args_(args) {}

  WS_DEVICE void run() const {
    const i64 index = i64(ptx::block_index()) * kThreads + ptx::thread_index();
    int image = int(smaller<i64>(index, args_.count - 1));
    const int channel = args_.channels.pop(image), first = args_.group.quotient(channel) * args_.group.value;
    follow_previous_kernel();
    if (index >= args_.count) return;

    float scale[1] = {1}, bias[1] = {0};
    if constexpr (C.scales) load_run<C.vectors>(scale, args_.scale + channel * args_.scale_stride);
    if constexpr (C.shifts) load_run<C.vectors>(bias, args_.bias + channel * args_.bias_stride);
    const auto moments_of = [&](int i) {
      return norm::load_moments<float, Measure::moments>(args_.moments, image, 0, first + i);
    };
    const float pivot = moments_of(0).mean;
    norm::Moments<float, Measure::moments> group;
    WS_UNROLL_BY(8)
    for (int i = 0; i < args_.group.value; ++i) {
      auto one = moments_of(i);
      one.mean -= pivot;
      group.join(one);
    }
    const Address to = args_.to + index / 8 * sizeof(Factors) + index % 8 * sizeof(float);
    ptx::store_global(to, pivot + group.mean);
    ptx::store_global(to + sizeof(Factors) / 3, scale[0] / sqrtf(group.variance() + args_.eps));
    ptx::store_global(to + sizeof(Factors) / 3 * 2, bias[0]);
  }

 private:
  const Args& args_;
};

}  // namespace ws::winograd::factors
