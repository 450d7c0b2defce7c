// Hands out the tiles of a grouped GEMM, whose sizes only the device knows. Each block first turns the offsets into a
// table in shared memory, which every warp's scheduler then searches.
#pragma once
#include "abi/pack.hpp"
#include "ptx/memory.cuh"
#include "ptx/sync.cuh"
#include "scheduler/dependent_launch.cuh"
#include "scheduler/persistent.cuh"

namespace ws::hopper {

/// Its batch is its group.
struct GroupTile : Tile {
  int start, end;  ///< along the axis that the offsets cut: the tile's first row or term, and the group's end
};

template <const Config& C>
class GroupScheduler {
  using Plain = PersistentScheduler<C>;

 public:
  static constexpr Config kConfig = C;
  using Args = typename Plain::Args;

  WS_DEVICE static const auto& problem_of_block(const Args& args) { return Plain::problem_of_block(args); }

  WS_DEVICE static void set_up(const Params& p, int warp, int lane) {
    if (warp == 1) fill_table(p, lane);
    ptx::sync_block();
  }

  WS_DEVICE explicit GroupScheduler(const Params& p, int first = 0, int every = 1)
      : order_(p.order),
        count_(kCutsRows ? entry(kGroups - 1).tile_rows * order_.tiles_n : order_.count),
        every_(every),
        index_(ptx::block_index() / kBlocks + first * clusters_) {}

  WS_DEVICE bool has_tile() const { return index_ < count_; }
  WS_DEVICE void advance() { index_ += every_ * clusters_; }
  WS_DEVICE GroupTile tile() const { return kCutsRows ? tile_of_rows(index_) : tile_of_terms(index_); }

  WS_DEVICE bool has_previous() const { return index_ >= clusters_; }
  WS_DEVICE int previous_k_blocks() const {
    return kCutsRows ? order_.k_blocks : tile_of_terms(index_ - clusters_).k_blocks;
  }
  WS_DEVICE bool has_next() const { return index_ + clusters_ < count_; }

 private:
  static constexpr bool kCutsRows = C.product.group_axis == GroupAxis::m;
  static constexpr int kBlocks = ClusterPlace<C>::kBlocks, kGroups = C.product.most_groups;
  static constexpr int kClusterRows = C.tile_m * C.cluster_m;

  /// Of a group and all before it. Entries past the last group are those of empty ones.
  struct alignas(8) Entry {
    int end, tile_rows;
  };

  WS_DEVICE static u32 entry_at(int group) {
    constexpr u32 kTable = Layout(C).group_table;
    return ptx::shared_base() + kTable + group * sizeof(Entry);
  }
  WS_DEVICE static Entry entry(int group) { return group < 0 ? Entry{} : ptx::load_shared<Entry>(entry_at(group)); }

  /// Joins the values of the lanes before this one, which are not negative.
  template <class Join>
  WS_DEVICE static int of_earlier_lanes(int value, int lane, const Join& join) {
    const auto from = [&](int distance) {
      const auto other = int(ptx::shuffle(value, lane - distance));
      return lane >= distance ? other : 0;
    };
    WS_UNROLL
    for (int distance = 1; distance < 32; distance *= 2) value = join(value, from(distance));
    return from(1);
  }

  /// Each lane takes a run of the groups.
  WS_DEVICE static void fill_table(const Params& p, int lane) {
    constexpr int kEach = kGroups / 32;
    const ProductExtras& extras = extras_of<C>(p);
    const int extent = kCutsRows ? p.m : extras.k;
    follow_previous_kernel();
    Entry entries[kEach];
    int end = 0;
    WS_UNROLL
    for (int i = 0; i < kEach; ++i) {
      const int group = lane * kEach + i;
      end = group_end(group < extras.groups ? ptx::load_global<int>(extras.offsets + 4 * group) : 0, end, extent);
      entries[i].end = end;
    }
    int start = of_earlier_lanes(end, lane, [](int a, int b) { return larger(a, b); }), tile_rows = 0;
    WS_UNROLL
    for (Entry& each : entries) {
      each.end = larger(each.end, start);
      tile_rows += ceil_div(each.end - start, kClusterRows);
      each.tile_rows = tile_rows;
      start = each.end;
    }
    const int earlier = of_earlier_lanes(tile_rows, lane, [](int a, int b) { return a + b; });
    WS_UNROLL
    for (int i = 0; i < kEach; ++i)
      ptx::store_shared(entry_at(lane * kEach + i), Entry{entries[i].end, earlier + entries[i].tile_rows});
  }

  WS_DEVICE int column_of(int across) const { return (across * C.cluster_n + place_.n) * C.tile_n; }

  /// Within a group, tiles go down a band of rows before they go across, so that its weights are fetched once.
  WS_DEVICE GroupTile tile_of_rows(int index) const {
    int group = 0;
    WS_UNROLL
    for (int step = kGroups / 2; step > 0; step /= 2)
      if (entry(group + step - 1).tile_rows * order_.tiles_n <= index) group += step;
    const Entry before = entry(group - 1), own = entry(group);
    int band = index - before.tile_rows * order_.tiles_n;
    const u32 within = order_.per_band.pop(band);
    const int top = band * order_.band.value;
    const u32 height = smaller(order_.band.value, own.tile_rows - before.tile_rows - top);
    const int start = before.end + (top + int(within % height)) * kClusterRows + place_.m * C.tile_m;
    return {{.column = column_of(int(within / height)), .batch = group, .k_blocks = order_.k_blocks}, start, own.end};
  }

  /// An empty group still takes one k-block, of zeros.
  WS_DEVICE GroupTile tile_of_terms(int index) const {
    const Work work = order_.at(index);
    const int start = entry(work.batch - 1).end, end = entry(work.batch).end;
    return {{.index_m = work.tile_m * C.cluster_m + place_.m,
             .column = column_of(work.tile_n),
             .batch = work.batch,
             .k_blocks = larger(ceil_div(end - start, C.tile_k), 1)},
            start,
            end};
  }

  const TileOrder& order_;
  const ClusterPlace<C> place_{};
  const int clusters_ = ptx::block_count() / kBlocks, count_, every_;
  int index_;
};

}  // namespace ws::hopper
