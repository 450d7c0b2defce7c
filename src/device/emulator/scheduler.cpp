#include "device/emulator/scheduler.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <numeric>

namespace ws::emulator {

Scheduler::Scheduler(int first_block, int blocks, int threads_per_block, u64 seed)
    : first_block_(first_block),
      threads_per_block_(threads_per_block),
      random_(u32(seed % 0x7ffffffe + 1)),
      patience_(64U << 4 * (seed / 7 % 4)),
      warps_(blocks * threads_per_block / 32),
      priority_(warps_.size()),
      threads_(size_t(blocks) * threads_per_block) {
  std::iota(priority_.begin(), priority_.end(), 0);
  std::shuffle(priority_.begin(), priority_.end(), random_);
}

void Scheduler::run(Stacks& stacks, const std::function<void()>& body, const std::function<bool()>& idle) {
  std::exception_ptr error;
  for (Thread& thread : threads_) {
    thread.fiber = {std::allocator_arg, stacks, [&](boost::context::fiber&& main) {
                      main_ = std::move(main);
                      try {
                        body();
                      } catch (const std::exception&) {
                        error = std::current_exception();
                      }
                      return std::move(main_);
                    }};
  }
  for (size_t running = threads_.size(); running > 0;) {
    if (!pick()) {
      if (idle()) continue;
      throw Violation("deadlock:{}", deadlock_report());
    }
    boost::context::fiber& fiber = threads_[current_].fiber;
    fiber = std::move(fiber).resume();
    running -= fiber ? 0 : 1;
    try {
      if (error) std::rethrow_exception(error);
    } catch (const Violation& violation) {
      throw Violation("{}: {}", describe(current_, current_), violation.what());
    }
  }
}

/// The first ready warp always runs, so it gets as far ahead of the others as the barriers let it.
bool Scheduler::pick() {
  if (random(patience_) == 0) std::shuffle(priority_.begin(), priority_.end(), random_);
  for (const int index : priority_) {
    Warp& warp = warps_[index];
    if (warp.ready == 0) continue;
    const int from = int(random(32)), lane = (from + std::countr_zero(std::rotr(warp.ready, from))) % 32;
    warp.ready &= ~(1U << lane);
    current_ = 32 * index + lane;
    return true;
  }
  return false;
}

void Scheduler::wait(Wait reason) {
  threads_[current_].reason = std::move(reason);
  main_ = std::move(main_).resume();
}

void Scheduler::yield() {
  wake(current_);
  wait({});
}

bool Scheduler::join(Warp& warp, const char* instruction, void* args) const {
  if (warp.joined > 0 && std::strcmp(warp.instruction, instruction) != 0)
    throw Violation("reached {} while other lanes of its warp are at {}", instruction, warp.instruction);
  warp.instruction = instruction;
  warp.args[current_ % 32] = args;
  warp.joined = (warp.joined + 1) % 32;
  return warp.joined == 0;
}

std::string Scheduler::describe(int first, int last) const {
  const int block = first_block_ + first / threads_per_block_;
  if (first == last) return fmt::format("block {}, thread {}", block, first % threads_per_block_);
  return fmt::format("block {}, threads {} to {}", block, first % threads_per_block_, last % threads_per_block_);
}

std::string Scheduler::deadlock_report() const {
  const auto state = [&](int index) -> std::string {
    const Wait& reason = threads_[index].reason;
    if (!threads_[index].fiber) return "finished";
    return fmt::format("waiting at {}{}{}", reason.what, reason.number < 0 ? "" : fmt::format(" {}", reason.number),
                       reason.details ? reason.details() : "");
  };
  std::string report;
  for (int first = 0, last = 0; first < int(threads_.size()); first = ++last) {
    while ((last + 1) % threads_per_block_ != 0 && state(last + 1) == state(first)) ++last;
    report += fmt::format("\n  {}: {}", describe(first, last), state(first));
  }
  return report;
}

}  // namespace ws::emulator
