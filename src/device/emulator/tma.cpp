#include "device/emulator/tma.hpp"

#include <algorithm>

namespace ws::emulator {
namespace {

/// To nearest even.
void round_to_tf32(std::vector<u8>& bytes) {
  for (size_t at = 0; at < bytes.size(); at += 4) {
    u32 bits = 0;
    std::memcpy(&bits, &bytes[at], 4);
    bits = ((bits & 0x7fffffff) > 0x7f800000 ? 0x7fffffff : bits + 0xfff + (bits >> 13 & 1)) & 0xffffe000;
    std::memcpy(&bytes[at], &bits, 4);
  }
}

}  // namespace

void Tma::load(const Box& box, SharedMemory& to, MBarrier& barrier, std::string issuer) {
  global_.at(box.tensor, 1, kChunk, false);  // a GPU may read there for the parts of a box that lie outside
  std::vector<u8> bytes(box.bytes());
  for (size_t i = 0; i < box.rows.size(); ++i) {
    const Box::Row& row = box.rows[i];
    if (row.bytes > 0)
      std::copy_n(global_.at(row.address, row.bytes, kChunk, false), row.bytes,
                  &bytes[i * box.row_bytes + row.skipped]);
  }
  if (box.rounds_to_tf32) round_to_tf32(bytes);
  for (u32 offset = 0; offset < box.bytes(); offset += kChunk) to.begin_write(box.address_of(offset), kChunk, true);
  loads_.push_back({box, std::move(bytes), &to, &barrier, std::move(issuer)});
}

bool Tma::land_a_load(Scheduler& scheduler) {
  if (loads_.empty()) return false;
  std::rotate(loads_.begin(), loads_.begin() + scheduler.random(loads_.size()), loads_.end());
  auto chosen = std::find_if(loads_.begin(), loads_.end(), [](const Load& load) { return load.barrier->is_awaited(); });
  if (chosen == loads_.end()) chosen = loads_.begin();
  const Load load = std::move(*chosen);
  loads_.erase(chosen);
  for (u32 offset = 0; offset < load.box.bytes(); offset += kChunk)
    load.to->land(load.box.address_of(offset), &load.bytes[offset], kChunk);
  try {
    load.barrier->deliver(scheduler, load.box.bytes());
  } catch (const Violation& violation) {
    throw Violation("{}: {}", load.issuer, violation.what());
  }
  return true;
}

bool Tma::is_loading_into(const SharedMemory& memory) const {
  return std::any_of(loads_.begin(), loads_.end(), [&](const Load& load) { return load.to == &memory; });
}

void Tma::store(const Box& box, SharedMemory& from) {
  std::vector<u8> bytes(box.bytes());
  for (u32 offset = 0; offset < box.bytes(); offset += kChunk)
    std::copy_n(from.begin_read(box.address_of(offset), "TMA store"), kChunk, &bytes[offset]);
  for (size_t i = 0; i < box.rows.size(); ++i) {
    const Box::Row& row = box.rows[i];
    if (row.bytes == 0) continue;
    const u8* first = &bytes[i * box.row_bytes + row.skipped];
    const u32 written = round_up(row.bytes, kChunk);  // a GPU stores whole chunks, even past the tensor's edge
    u8* to = global_.at(row.address, written, kChunk, true);
    std::fill_n(to, written, kPoison);
    stores_.push_back({to, {first, first + written}});
  }
}

void Tma::end_reads(const Box& box, SharedMemory& from) {
  for (u32 offset = 0; offset < box.bytes(); offset += kChunk) from.end_read(box.address_of(offset));
}

void Tma::land_stores() {
  for (const Store& store : stores_) std::copy(store.bytes.begin(), store.bytes.end(), store.to);
  stores_.clear();
}

}  // namespace ws::emulator
