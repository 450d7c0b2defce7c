#include "plan/builder.hpp"

#include <algorithm>
#include <span>

namespace ws {
namespace {

/// Calls `visit(slot, base, prepared)` for each place that the pass names.
template <class Visit>
void for_each_ref(Pass& pass, const Visit& visit) {
  for (Pass::Pointer& pointer : pass.pointers) visit(pointer.slot, pointer.base, pointer.prepared);
  for (Pass::Map& map : pass.maps) visit(map.slot, map.spec.base, map.prepared);
}

struct Lease {
  size_t first_pass = SIZE_MAX, last_pass = 0;
  size_t start = 0, end = 0;
  std::optional<i64> prepared;
};

/// Puts the lease at the lowest place that is free of the earlier ones throughout its life.
void place(Lease& lease, size_t bytes, std::span<const Lease> earlier) {
  const auto is_in_the_way = [&](const Lease& other) {
    return other.first_pass <= lease.last_pass && lease.first_pass <= other.last_pass &&
           other.start < lease.start + bytes && lease.start < other.end;
  };
  for (auto other = earlier.begin(); (other = std::ranges::find_if(earlier, is_in_the_way)) != earlier.end();)
    lease.start = round_up(other->end, RecipeBuilder::kAlignment);
  lease.end = lease.start + bytes;
}

}  // namespace

Refs::Refs() : array() {
  for (int slot = 0; slot < kSlots; ++slot) (*this)[slot] = Slot(slot);
}

Ref RecipeBuilder::buffer(size_t bytes) {
  buffers_.push_back(bytes);
  return Slot(kSlots + buffers_.size() - 1);
}

void RecipeBuilder::add(Pass pass) { passes_.push_back(std::move(pass)); }

void RecipeBuilder::add_main(Pass pass) {
  if (!main_pass_) main_pass_ = passes_.size();
  add(std::move(pass));
}

void RecipeBuilder::within(const Refs& refs, const std::function<void()>& emit) {
  const size_t first = passes_.size();
  emit();
  for (Pass& pass : std::span(passes_).subspan(first)) pass = rebound(std::move(pass), refs);
}

Pass RecipeBuilder::rebound(Pass pass, const Refs& refs) {
  for_each_ref(pass, [&](Slot& slot, i64& base, auto /*prepared*/) {
    if (slot >= kSlots) return;
    base += refs[slot].offset;
    slot = refs[slot].slot;
  });
  return pass;
}

Recipe RecipeBuilder::finish() {
  Recipe recipe{.main_pass = main_pass_.value_or(0)};
  std::vector<Lease> leases(buffers_.size());
  for (size_t i = 0; i < passes_.size(); ++i) {
    for_each_ref(passes_[i], [&](Slot slot, i64 /*base*/, auto /*prepared*/) {
      if (slot < kSlots) return;
      Lease& lease = leases[slot - kSlots];
      lease.first_pass = std::min(lease.first_pass, i);
      lease.last_pass = i;
      if (!passes_[i].when.preparing || lease.prepared) return;
      lease.prepared = i64(recipe.prepared_bytes);
      recipe.prepared_bytes += round_up(buffers_[slot - kSlots], kAlignment);
    });
  }
  for (size_t i = 0; i < leases.size(); ++i) {
    place(leases[i], buffers_[i], std::span(leases).first(i));
    recipe.workspace_bytes = std::max(recipe.workspace_bytes, leases[i].end);
  }
  for (Pass& pass : passes_) {
    for_each_ref(pass, [&](Slot& slot, i64& base, std::optional<i64>& prepared) {
      if (slot < kSlots) return;
      const Lease& lease = leases[slot - kSlots];
      if (lease.prepared) prepared = *lease.prepared + base;
      base += i64(lease.start);
      slot = kWorkspace;
    });
  }
  recipe.passes = std::move(passes_);
  return recipe;
}

}  // namespace ws
