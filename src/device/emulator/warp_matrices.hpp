// The synchronous instructions that spread a matrix over a warp: ldmatrix, stmatrix and mma.sync.
#pragma once
#include "device/emulator/memory.hpp"
#include "device/emulator/scheduler.hpp"

namespace ws::emulator {

struct MatrixRows {
  u32 row;
  std::array<u32, 4> registers;
};

void ldmatrix(const Scheduler::Lanes<MatrixRows>& lanes, const SharedMemory& memory, bool transposed);
void stmatrix(const Scheduler::Lanes<MatrixRows>& lanes, SharedMemory& memory, int first_thread, bool transposed);

struct MmaOperands {
  void* d;
  const void *a, *b;
};

void multiply(const Scheduler::Lanes<MmaOperands>& lanes, Type type, Type b_type);

/// An element as the tensor cores read it: they cut an f32 down to TF32.
double operand_at(Type type, const void* elements, int index);

/// The value of each f16 or bf16 code.
const float* half_values(Type type);

}  // namespace ws::emulator
