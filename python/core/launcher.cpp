#include "launcher.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>

#include "device/cuda/driver.hpp"
#include "support/error.hpp"

namespace warpsmith::python {
namespace {

ws::Operand operand_in_role(const ws::Plan& plan, const std::string& role) {
  if (role.starts_with("prepared=")) {
    ws::Operand buffer = plan.prepared();
    if (role != fmt::format("prepared={}", plan.prepared_key())) buffer.shape = {0};
    return buffer;
  }
  constexpr std::array<std::string_view, 3> kMain{"first", "second", "result"};
  const auto main = size_t(std::ranges::find(kMain, role) - kMain.begin());
  const ws::Operand* found = main < kMain.size() ? ws::find_operand(plan.operands(), ws::Slot(main)) : nullptr;
  return found != nullptr ? *found : ws::find_operand(plan.operands(), role);
}

/// An axis of one element may have any stride.
bool same_places(const ws::Operand& a, const ws::Operand& b) {
  const auto moving_axes = [](const ws::Operand& operand) {
    std::vector<std::array<ws::i64, 3>> axes;
    for (size_t i = 0; i < operand.shape.size(); ++i)
      if (operand.shape[i] > 1)
        axes.push_back({ws::i64(operand.shape.size() - i), operand.shape[i], operand.strides[i]});
    return axes;
  };
  return a.type == b.type && moving_axes(a) == moving_axes(b);
}

/// Leaves alone what lies between the elements, which may be another output's or another thread's.
void copy_elements(const ws::Operand& operand, const std::string& from, char* to) {
  if (operand.elements() == operand.span()) {
    from.copy(to, from.size());
    return;
  }
  const ws::i64 bytes = ws::bytes_of(operand.type);
  ws::for_each_offset(operand, [&](ws::i64 at) { std::memcpy(to + at * bytes, from.data() + at * bytes, bytes); });
}

}  // namespace

Launcher::Launcher(Plan plan, const std::vector<std::string>& roles, std::vector<Pointers> offsets, const Arrays& whole)
    : plan_(std::move(plan)), offsets_(std::move(offsets)) {
  for (const std::string& role : roles) {
    ws::Operand& operand = operands_.emplace_back(operand_in_role(Internals::of(plan_), role));
    const auto array = std::ranges::find(whole, role, &Array::role);
    if (array == whole.end()) continue;
    operand.shape = array->shape;
    operand.strides = array->strides;
    if (operand.is_output && operand.elements() > 0 && ws::overlaps_itself(operand))
      throw ws::bad_input(
          "the output of shape [{}] and strides [{}] overlaps itself. Give each element its own memory.",
          fmt::join(operand.shape, ", "), fmt::join(operand.strides, ", "));
  }
}

Launcher Launcher::replanned(const Options& options) const {
  Launcher other = *this;
  other.plan_ = Plan(plan_.problem(), options);
  return other;
}

void Launcher::refuse_overlap(const Pointers& pointers) const {
  for (size_t out = 0; out < operands_.size(); ++out) {
    const ws::Operand& output = operands_[out];
    for (size_t i = 0; i < operands_.size() && output.is_output; ++i) {
      const ws::Operand& other = operands_[i];
      if (i == out || !ws::may_overlap(output, pointers.at(out), other, pointers.at(i))) continue;
      // Each element then meets only itself, and the plan says whether it may.
      if (pointers[i] == pointers[out] && !other.is_output && same_places(output, other)) continue;
      throw ws::bad_input("{} (at {:#x}) overlaps {} (at {:#x}). Give it memory of its own.", output.name,
                          pointers[out], other.name, pointers[i]);
    }
  }
}

void Launcher::launch(const Pointers& pointers, Stream stream, ws::Address workspace) const {
  const ws::Plan& plan = Internals::of(plan_);
  const auto addresses_at = [&](const Pointers& offsets) {
    ws::Addresses addresses{};
    for (size_t i = 0; i < operands_.size(); ++i)
      if (operands_[i].slot != ws::kPrepared || operands_[i].elements() > 0)
        addresses[operands_[i].slot] = pointers.at(i) + offsets.at(i);
    addresses[ws::kWorkspace] = workspace;
    return addresses;
  };
  if (offsets_.size() > 1) refuse_overlap(pointers);
  for (const Pointers& offsets : offsets_) plan.check(addresses_at(offsets), plan_.workspace_bytes());
  for (const Pointers& offsets : offsets_) plan.executable(stream).run(addresses_at(offsets), stream);
}

void Launcher::launch_from_host(const Pointers& pointers) const {
  refuse_overlap(pointers);
  ws::Device& device = Internals::of(plan_).device();
  const std::unique_ptr<ws::Queue> queue = device.make_queue();
  const auto on_host = [&](size_t i) { return reinterpret_cast<char*>(pointers.at(i)); };
  std::vector<ws::Buffer> buffers;
  Pointers copies;
  for (size_t i = 0; i < operands_.size(); ++i) {
    const size_t bytes = operands_[i].span_bytes();
    copies.push_back(buffers.emplace_back(device, bytes, queue->stream()).address());
    if (!operands_[i].is_output) queue->upload(copies[i], {on_host(i), bytes});
  }
  const ws::Buffer workspace(device, plan_.workspace_bytes(), queue->stream());
  launch(copies, queue->stream(), workspace.address());
  for (size_t i = 0; i < operands_.size(); ++i)
    if (operands_[i].is_output)
      copy_elements(operands_[i], queue->download(copies[i], operands_[i].span_bytes()), on_host(i));
}

void Launcher::wait(Stream stream) const {
  ws::Device& device = Internals::of(plan_).device();
  if (device.is_emulator()) return;
  const std::unique_ptr<ws::Queue> keeps_it_current = device.make_queue();
  const ws::cuda::Driver& cu = ws::cuda::driver();
  cu.check(cu.cuStreamSynchronize(CUstream(stream)), "wait for the GPU");
}

}  // namespace warpsmith::python
