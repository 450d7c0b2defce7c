#pragma once
#include "abi/basics.hpp"

namespace ws {

/// N values that move in one memory access.
template <class T, int N>
struct alignas(sizeof(T) * N) Pack {
  T v[N];
};

}  // namespace ws
