#include "device/executable.hpp"

#include <algorithm>

#include "problem/operands.hpp"

namespace ws {

Executable::Executable(Device& device, const Problem& problem, Recipe recipe)
    : device_(&device), recipe_(std::move(recipe)) {
  for (const Pass& pass : recipe_.passes) kernels_.push_back(device.kernel(pass.source));
  for (const Operand& operand : needed_operands(problem))
    if (operand.elements() > 0) spans_.push_back({operand.slot, operand.span_bytes(), operand.is_output});
  if (recipe_.workspace_bytes > 0) spans_.push_back({kWorkspace, recipe_.workspace_bytes, true});
}

bool Executable::has_kernels_and_workspace_of(const Recipe& other) const {
  const auto same_kernel = [](const Pass& a, const Pass& b) { return a.source.text == b.source.text; };
  return other.workspace_bytes == workspace_bytes() && std::ranges::equal(other.passes, recipe_.passes, same_kernel);
}

void Executable::run(const Addresses& addresses, Stream stream, bool dependent) const {
  std::array<Region, kSlots> regions;
  size_t count = 0;
  for (const Span& span : spans_) regions[count++] = {addresses[span.slot], span.bytes, span.is_written};
  const bool is_prepared = addresses[kPrepared] != 0;
  if (is_prepared) regions[count++] = {addresses[kPrepared], prepared_bytes()};
  for (size_t i = 0; i < kernels_.size(); ++i)
    if (is_prepared ? recipe_.passes[i].when.prepared : recipe_.passes[i].when.unprepared)
      launch(i, addresses, {regions.data(), count}, stream, dependent);
}

void Executable::prepare(Address weights, Address prepared, Stream stream) const {
  if (prepared_bytes() == 0) return;
  Addresses addresses{};
  addresses[kSecond] = weights;
  addresses[kPrepared] = prepared;
  const std::array regions{Region{weights, std::ranges::find(spans_, kSecond, &Span::slot)->bytes},
                           Region{prepared, prepared_bytes(), true}};
  for (size_t i = 0; i < kernels_.size(); ++i)
    if (recipe_.passes[i].when.preparing) launch(i, addresses, regions, stream, true);
}

void Executable::launch(size_t index, const Addresses& addresses, std::span<const Region> regions, Stream stream,
                        bool dependent) const {
  const auto address_of = [&](Slot slot, i64 base, std::optional<i64> prepared) {
    return prepared && addresses[kPrepared] != 0 ? addresses[kPrepared] + *prepared : addresses[slot] + base;
  };
  const Pass& pass = recipe_.passes[index];
  alignas(TensorMap) std::array<std::byte, kMaxArgumentBytes> arguments;
  std::memcpy(arguments.data(), pass.arguments.data(), pass.arguments.size());
  for (const Pass::Pointer& pointer : pass.pointers)
    add_to_address(&arguments[pointer.offset], address_of(pointer.slot, pointer.base, pointer.prepared));
  for (const Pass::Map& map : pass.maps) {
    const TensorMap encoded = device_->encode(map.spec, address_of(map.slot, map.spec.base, map.prepared));
    std::memcpy(&arguments[map.offset], &encoded, sizeof(encoded));
  }
  device_->launch({*kernels_[index], pass.grid, arguments.data(), regions, stream, dependent});
}

}  // namespace ws
