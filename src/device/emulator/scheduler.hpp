// Runs a cluster's threads, a fiber each, in an order that the seed picks.
#pragma once
#include <array>
#include <boost/context/fiber.hpp>
#include <boost/context/pooled_fixedsize_stack.hpp>
#include <functional>
#include <random>
#include <string>
#include <vector>

#include "abi/basics.hpp"
#include "device/emulator/violation.hpp"

namespace ws::emulator {

/// What a thread waits on, for the report of a deadlock.
struct Wait {
  const char* what = nullptr;
  int number = -1;
  std::function<std::string()> details;
};

class Scheduler {
 public:
  using Stacks = boost::context::pooled_fixedsize_stack;
  template <class Args>
  using Lanes = std::array<Args*, 32>;

  /// Threads are numbered through the cluster, block after block.
  Scheduler(int first_block, int blocks, int threads_per_block, u64 seed);

  /// Runs `body` on every thread. When all are waiting it calls `idle`, which returns whether it did something.
  /// Throws Violation, naming the threads, if one breaks a rule or none can go on.
  void run(Stacks& stacks, const std::function<void()>& body, const std::function<bool()>& idle);

  int current() const { return current_; }
  u32 random(u32 below) { return random_() % below; }

  void wait(Wait reason);
  void wake(int thread) { warps_[thread / 32].ready |= 1U << thread % 32; }
  /// Lets a thread that this one has woken go first, if the seed prefers it.
  void yield();

  /// An instruction that a whole warp executes together. The last lane to come runs `action` on all their `args`.
  template <class Args, class Action>
  void together(const char* instruction, Args& args, const Action& action) {
    Warp& warp = warps_[current_ / 32];
    if (!join(warp, instruction, const_cast<std::remove_const_t<Args>*>(&args))) return wait({instruction});
    Lanes<Args> lanes;
    for (int lane = 0; lane < 32; ++lane) lanes[lane] = static_cast<Args*>(warp.args[lane]);
    action(lanes);
    warp.ready |= ~(1U << current_ % 32);
  }
  template <class Action>
  void together(const char* instruction, const Action& action) {
    int none = 0;
    together(instruction, none, [&](const Lanes<int>& /*lanes*/) { action(); });
  }

 private:
  struct Thread {
    boost::context::fiber fiber;
    Wait reason;
  };
  struct Warp {
    u32 ready = ~0U;
    int joined = 0;
    const char* instruction = nullptr;
    std::array<void*, 32> args{};
  };

  bool join(Warp& warp, const char* instruction, void* args) const;
  bool pick();
  std::string describe(int first, int last) const;
  std::string deadlock_report() const;

  int first_block_, threads_per_block_;
  std::minstd_rand random_;
  u32 patience_;  ///< turns between changes of priority, on average
  std::vector<Warp> warps_;
  std::vector<int> priority_;
  int current_ = 0;
  boost::context::fiber main_;
  std::vector<Thread> threads_;
};

}  // namespace ws::emulator
