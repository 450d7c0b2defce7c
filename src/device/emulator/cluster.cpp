// The machine that one cluster's threads see: it sends each instruction to the part that models it.
#include "device/emulator/cluster.hpp"

#include <deque>
#include <numeric>

#include "device/emulator/tma.hpp"
#include "device/emulator/warp_matrices.hpp"
#include "device/emulator/wgmma.hpp"
#include "support/error.hpp"

namespace ws::emulator {
namespace {

struct SmallCopy {
  u32 to;
  int bytes;
  std::array<u8, kChunk> data;
};

struct Thread {
  Groups<SmallCopy> copies;
  Groups<Box> stores;
  bool follows_previous_kernel = false;
};

struct Block {
  SharedMemory shared;
  int running;
  int spare_registers = 0;  ///< that warps have given up, for each lane
  std::array<Barrier, 16> named{};
  std::map<u32, MBarrier> mbarriers{};
};

class Cluster final : public Machine {
 public:
  Cluster(const Launch& launch, const Target& target, int first_block, u64 seed)
      : launch_(launch),
        sm_(target.sm),
        first_block_(first_block),
        width_(launch.grid.threads),
        global_(launch.regions),
        threads_(size_t(width_) * launch.grid.cluster),
        multipliers_(threads_.size() / 32),
        scheduler_(first_block, launch.grid.cluster, width_, seed) {
    for (int i = 0; i < launch.grid.cluster; ++i) blocks_.push_back({{launch.grid.shared_bytes, width_}, width_});
  }

  void run(Scheduler::Stacks& stacks) {
    const auto body = [&] {
      reinterpret_cast<Entry>(launch_.kernel.handle)(*this, launch_.arguments);
      leave();
    };
    scheduler_.run(stacks, body, [&] { return tma_.land_a_load(scheduler_); });
    tma_.land_stores();
  }

  int thread_index() override { return scheduler_.current() % width_; }
  int block_index() override { return first_block_ + rank(); }
  int block_count() override { return int(launch_.grid.blocks); }
  void griddepcontrol_wait() override { thread().follows_previous_kernel = true; }
  void launch_dependents() override {
    if (launch_.dependent && !thread().follows_previous_kernel)
      throw Violation("launch_dependents before griddepcontrol.wait, so the next kernel may overtake the previous one");
  }

  void setmaxnreg(int count) override {
    require_sm(90, "setmaxnreg");
    if (width_ % 128 != 0)
      throw Violation("setmaxnreg in a block of {} threads, which is not whole warpgroups", width_);
    const int at_launch = 65536 / width_ / 8 * 8;
    scheduler_.together("setmaxnreg", [&] { block().spare_registers += at_launch - count; });
  }

  void sync_warp() override {
    scheduler_.together("a warp barrier", [] {});
  }
  void sync_block() override { named_barrier(0, width_, true); }
  void sync_cluster() override { cluster_barrier_.arrive(scheduler_, int(threads_.size()), {"the cluster barrier"}); }

  void named_barrier(int id, int threads, bool wait) override {
    if (id < 0 || id >= int(block().named.size())) throw Violation("barrier {}, of the 16 that a block has", id);
    sync_warp();  // warps arrive whole
    block().named[id].arrive(scheduler_, threads, wait ? Wait{"barrier", id} : Wait{});
  }

  u32 shuffle(u32 value, int lane) override {
    struct Exchange {
      u32 given, taken;
      int source;
    } exchange{value, 0, lane & 31};
    scheduler_.together("a shuffle", exchange, [](const auto& lanes) {
      for (Exchange* each : lanes) each->taken = lanes[each->source]->given;
    });
    return exchange.taken;
  }

  void mbarrier_init(u32 barrier, u32 arrivals) override {
    block().shared.reserve_for_barrier(barrier);
    block().mbarriers.emplace(barrier, MBarrier(barrier - kSharedBase, arrivals));
  }
  void mbarrier_arrive(u32 barrier, int rank, u32 expected_bytes) override {
    mbarrier(rank < 0 ? block() : peer(rank), barrier).arrive(scheduler_, expected_bytes);
    scheduler_.yield();
  }
  void mbarrier_wait(u32 barrier, u32 parity) override { mbarrier(block(), barrier).wait(scheduler_, parity); }

  void store_async(u32 to, const void* from, int bytes, u32 barrier, int rank) override {
    require_sm(90, "st.async");
    scheduler_.yield();
    peer(rank).shared.write(to, from, bytes, thread_index());
    mbarrier(peer(rank), barrier).deliver(scheduler_, bytes);
  }

  void read_global(void* to, Address from, int bytes) override {
    std::memcpy(to, global().at(from, bytes, bytes, false), bytes);
  }
  void write_global(Address to, const void* from, int bytes) override {
    std::memcpy(global().at(to, bytes, bytes, true), from, bytes);
  }
  void read_shared(void* to, u32 from, int bytes) override { std::memcpy(to, block().shared.read(from, bytes), bytes); }
  void write_shared(u32 to, const void* from, int bytes) override {
    block().shared.write(to, from, bytes, thread_index());
  }

  void ldmatrix(u32* registers, u32 row, bool transposed) override {
    MatrixRows mine{row};
    scheduler_.together("ldmatrix", mine,
                        [&](const auto& lanes) { emulator::ldmatrix(lanes, block().shared, transposed); });
    std::copy(mine.registers.begin(), mine.registers.end(), registers);
  }
  void stmatrix(u32 row, const u32* registers, bool transposed) override {
    require_sm(90, "stmatrix");
    MatrixRows mine{row, {registers[0], registers[1], registers[2], registers[3]}};
    scheduler_.together("stmatrix", mine, [&](const auto& lanes) {
      emulator::stmatrix(lanes, block().shared, thread_index() / 32 * 32, transposed);
    });
  }

  void cp_async(u32 to, Address from, int bytes, bool valid) override {
    require_sm(80, "cp.async");
    SmallCopy copy{to, bytes};
    if (valid) read_global(copy.data.data(), from, bytes);
    block().shared.begin_write(to, bytes, false);
    thread().copies.add(copy);
  }
  void cp_async_commit() override { thread().copies.commit(); }
  void cp_async_wait(int pending) override {
    thread().copies.wait(pending,
                         [&](const SmallCopy& copy) { block().shared.land(copy.to, copy.data.data(), copy.bytes); });
  }

  void fence_proxy_async() override { block().shared.fence(thread_index()); }

  void tma_load(const BoxRequest& request, u32 barrier, u16 blocks) override {
    const Box box = checked_box(request);
    const u32 mask = blocks == 0 ? 1U << rank() : blocks;
    for (int i = 0; mask >> i != 0; ++i) {
      if ((mask >> i & 1) == 0) continue;
      tma_.load(box, peer(i).shared, mbarrier(peer(i), barrier),
                fmt::format("block {}, thread {}", block_index(), thread_index()));
    }
    scheduler_.yield();
  }
  void tma_store(const BoxRequest& request) override {
    for (int i = 0; i < request.rank; ++i)
      if (request.at[i] < 0) throw Violation("a TMA store from the negative coordinate {}", request.at[i]);
    Box box = checked_box(request);
    tma_.store(box, block().shared);
    thread().stores.add(std::move(box));
  }
  void tma_store_commit() override { thread().stores.commit(); }
  void tma_store_wait(int pending) override {
    thread().stores.wait(pending, [&](const Box& box) { Tma::end_reads(box, block().shared); });
  }

  void mma(Type type, Type b_type, void* d, const void* a, const void* b) override {
    require_sm(is_fp8(type) ? 89 : type == Type::f16 || is_integer(type) ? 75 : 80, "this type's mma.sync");
    MmaOperands mine{d, a, b};
    scheduler_.together("mma.sync", mine, [&](const auto& lanes) { multiply(lanes, type, b_type); });
  }
  void wgmma(const WgmmaRequest& request) override {
    if (sm_ != 90) throw Violation("wgmma needs sm_90, and this is sm_{}", sm_);
    scheduler_.together("wgmma", request,
                        [&](const auto& lanes) { multiplier().issue(lanes, thread_index() / 32 % 4, block().shared); });
  }
  void wgmma_fence() override {
    scheduler_.together("wgmma.fence", [&] { multiplier().fence(); });
  }
  void wgmma_commit() override {
    scheduler_.together("wgmma.commit_group", [&] { multiplier().commit(); });
  }
  void wgmma_wait(int pending) override {
    scheduler_.together("wgmma.wait_group", [&] { multiplier().wait(pending, block().shared); });
  }

 private:
  int rank() const { return scheduler_.current() / width_; }
  Thread& thread() { return threads_[scheduler_.current()]; }
  Block& block() { return blocks_[rank()]; }
  WarpgroupMultiplier& multiplier() { return multipliers_[scheduler_.current() / 32]; }

  Block& peer(int rank) {
    if (rank >= int(blocks_.size())) throw Violation("an access to block {} of a cluster of {}", rank, blocks_.size());
    if (blocks_[rank].running == 0)
      throw Violation("an access to the shared memory of block {}, which has exited", first_block_ + rank);
    return blocks_[rank];
  }

  static MBarrier& mbarrier(Block& block, u32 address) {
    const auto found = block.mbarriers.find(address);
    if (found == block.mbarriers.end())
      throw Violation("no mbarrier has been initialised at offset {}", int(address - kSharedBase));
    return found->second;
  }

  void require_sm(int least, const char* instruction) const {
    if (sm_ < least) throw Violation("{} needs sm_{}, and this is sm_{}", instruction, least, sm_);
  }

  const GlobalMemory& global() {
    if (launch_.dependent && !thread().follows_previous_kernel)
      throw Violation("a global access before griddepcontrol.wait, while the previous kernel may still run");
    return global_;
  }

  Box checked_box(const BoxRequest& request) {
    require_sm(90, "TMA");
    global();
    return find_box(request);
  }

  void leave() {
    if (!thread().stores.empty()) throw Violation("exited while a TMA store of its own may still read shared memory");
    if (!thread().copies.empty()) throw Violation("exited with a cp.async in flight");
    if (multiplier().is_busy()) throw Violation("exited with a wgmma in flight");
    if (--block().running > 0) return;
    if (tma_.is_loading_into(block().shared))
      throw Violation("the block exited while a TMA load was still writing to it");
    if (block().spare_registers < 0) throw Violation("setmaxnreg took more registers than the block's warps gave up");
  }

  const Launch& launch_;
  int sm_, first_block_, width_;
  GlobalMemory global_;
  Tma tma_{global_};
  std::deque<Block> blocks_;
  std::vector<Thread> threads_;
  std::vector<WarpgroupMultiplier> multipliers_;
  Barrier cluster_barrier_;
  Scheduler scheduler_;  // last, so that unfinished fibers unwind while the rest still exists
};

}  // namespace

void run_grid(const Launch& launch, const Target& target, u64 seed) {
  constexpr size_t kStackBytes = 128 << 10;
  std::mt19937_64 random(seed);
  std::vector<int> clusters(launch.grid.blocks / launch.grid.cluster);
  std::iota(clusters.begin(), clusters.end(), 0);
  std::shuffle(clusters.begin(), clusters.end(), random);
  Scheduler::Stacks stacks(kStackBytes);
  try {
    for (const int cluster : clusters) Cluster(launch, target, cluster * launch.grid.cluster, random()).run(stacks);
  } catch (const Violation& violation) {
    throw DeviceFault(fmt::format("kernel {}, {}", launch.kernel.entry, violation.what()));
  }
}

}  // namespace ws::emulator
