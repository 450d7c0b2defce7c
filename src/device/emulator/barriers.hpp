// Barriers that count threads, and mbarriers, which also count bytes.
#pragma once
#include "device/emulator/scheduler.hpp"

namespace ws::emulator {

class Barrier {
 public:
  /// `reason` is empty for a thread that arrives and goes on.
  void arrive(Scheduler& scheduler, int threads, Wait reason);

 private:
  int expected_ = 0, arrived_ = 0;
  std::vector<int> waiting_;
};

class MBarrier {
 public:
  MBarrier(u32 offset, u32 arrivals);

  void arrive(Scheduler& scheduler, u32 expected_bytes);
  void deliver(Scheduler& scheduler, u32 bytes);
  void wait(Scheduler& scheduler, u32 parity);
  bool is_awaited() const { return !waiting_.empty(); }

 private:
  void end_phase_if_complete(Scheduler& scheduler);

  u32 offset_, arrivals_, missing_, phase_ = 0;
  i64 bytes_ = 0;  ///< still to come; negative if a multicast came before it was expected
  std::vector<int> waiting_;
};

}  // namespace ws::emulator
