// What an emulated kernel asks of the emulator. It is compiled into each kernel too, so it includes no standard header.
#pragma once
#include "abi/basics.hpp"

namespace ws::emulator {

/// Shared memory starts here, as on a GPU, where the driver keeps the first 1024 bytes.
constexpr u32 kSharedBase = 1024;

struct BoxRequest {
  u32 shared = 0;
  const TensorMap* map = nullptr;
  int rank = 0;
  const int* at = nullptr;
  const u16* tap = nullptr;  ///< im2col only
};

struct WgmmaRequest {
  Type type, b_type;
  int n;
  bool a_along_m, b_along_n, add;
  u64 a, b;
  u32* d;
  const u32* a_registers = nullptr;  ///< in place of `a`: a fragment of 16-bit values, laid out as for mma.sync
};

/// Each function acts for the thread that is running, and may switch to another before it returns.
class Machine {
 public:
  virtual int thread_index() = 0;
  virtual int block_index() = 0;
  virtual int block_count() = 0;
  virtual void griddepcontrol_wait() = 0;
  virtual void launch_dependents() = 0;
  virtual void setmaxnreg(int count) = 0;

  virtual void sync_warp() = 0;
  virtual void sync_block() = 0;
  virtual void sync_cluster() = 0;
  virtual void named_barrier(int id, int threads, bool wait) = 0;
  virtual u32 shuffle(u32 value, int lane) = 0;

  virtual void mbarrier_init(u32 barrier, u32 arrivals) = 0;
  /// `rank` is a block of the cluster, or -1 for this one.
  virtual void mbarrier_arrive(u32 barrier, int rank, u32 expected_bytes) = 0;
  virtual void mbarrier_wait(u32 barrier, u32 parity) = 0;
  virtual void store_async(u32 to, const void* from, int bytes, u32 barrier, int rank) = 0;

  virtual void read_global(void* to, Address from, int bytes) = 0;
  virtual void write_global(Address to, const void* from, int bytes) = 0;
  virtual void read_shared(void* to, u32 from, int bytes) = 0;
  virtual void write_shared(u32 to, const void* from, int bytes) = 0;
  virtual void ldmatrix(u32* registers, u32 row, bool transposed) = 0;
  virtual void stmatrix(u32 row, const u32* registers, bool transposed) = 0;
  virtual void cp_async(u32 to, Address from, int bytes, bool valid) = 0;
  virtual void cp_async_commit() = 0;
  virtual void cp_async_wait(int pending) = 0;

  virtual void fence_proxy_async() = 0;
  /// `blocks` is a mask of the cluster's blocks, or 0 for this one.
  virtual void tma_load(const BoxRequest& request, u32 barrier, u16 blocks) = 0;
  virtual void tma_store(const BoxRequest& request) = 0;
  virtual void tma_store_commit() = 0;
  virtual void tma_store_wait(int pending) = 0;

  virtual void mma(Type type, Type b_type, void* d, const void* a, const void* b) = 0;
  virtual void wgmma(const WgmmaRequest& request) = 0;
  virtual void wgmma_fence() = 0;
  virtual void wgmma_commit() = 0;
  virtual void wgmma_wait(int pending) = 0;

 protected:
  ~Machine() = default;
};

using Entry = void (*)(Machine& machine, const void* arguments);

}  // namespace ws::emulator
