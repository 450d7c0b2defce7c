#include "api/plan.hpp"

#include "jit/sources.hpp"
#include "support/hash.hpp"

namespace ws {
namespace {

/// Each element of the result is written only after the same element of these was read.
bool may_be_the_result(const Operand& input, const Operand& output) {
  const bool elementwise = input.slot >= kC && !input.is_output && input.per == Per::element;
  const bool is_read_afterwards = input.name == "norm_x";
  return elementwise && !is_read_afterwards && output.slot == kOut && input.strides == output.strides;
}

void refuse_overlap(const Addresses& addresses, const Operand& output, const Operand& other) {
  const Address at = addresses[output.slot], other_at = addresses[other.slot];
  if (&output == &other || !may_overlap(output, at, other, other_at) ||
      (at == other_at && may_be_the_result(other, output)))
    return;
  throw bad_input("{} (at {:#x}) overlaps {} (at {:#x}). Give it memory of its own.", output.name, at, other.name,
                  other_at);
}

void check_prepared_address(Address address) {
  if (address % 16 != 0) throw bad_input("the prepared buffer at {:#x} must be aligned to 16 bytes", address);
}

}  // namespace

u64 prepared_key(const Recipe& recipe) {
  if (recipe.prepared_bytes == 0) return 0;
  u64 key = sources_hash();
  for (const Pass& pass : recipe.passes) {
    if (!pass.when.preparing) continue;
    key = short_hash(pass.source.text, key);
    key = short_hash({reinterpret_cast<const char*>(pass.arguments.data()), pass.arguments.size()}, key);
    for (const Pass::Pointer& pointer : pass.pointers)
      key = short_hash(fmt::format("{} ", pointer.prepared.value_or(pointer.base)), key);
  }
  return key | 1;
}

Plan::Plan(std::shared_ptr<Device> device, const Request& request, const Candidate& candidate, int spare)
    : device_(std::move(device)),
      request_(request),
      spare_(spare),
      operands_(needed_operands(request.problem)),
      kernel_(candidate.name()),
      executable_(*device_, request.problem, candidate.recipe()),
      prepared_key_(ws::prepared_key(executable_.recipe())) {
  workspace_ = {"the workspace", kWorkspace, Type::u8, {i64(executable_.workspace_bytes())}, {1}};
  prepared_ = {"the prepared buffer", kPrepared, Type::u8, {i64(executable_.prepared_bytes())}, {1}};
}

const Executable& Plan::executable(Stream stream) const {
  const int available = std::min(device_->multiprocessors(stream), device_->target().multiprocessors - spare_);
  if (available == request_.target.multiprocessors) return executable_;
  const std::lock_guard lock(refitted_->mutex);
  auto found = refitted_->executables.find(available);
  if (found == refitted_->executables.end()) found = refitted_->executables.emplace(available, refit(stream)).first;
  const std::optional<Executable>& refitted = found->second;
  return refitted ? *refitted : executable_;
}

std::optional<Executable> Plan::refit(Stream stream) const {
  Request request = request_;
  request.target = device_->available(stream, spare_);
  const std::optional<Candidate> candidate = resolve(request, kernel_);
  if (!candidate) return std::nullopt;
  // A run must not compile, and the caller has already sized the workspace.
  Recipe recipe = candidate->recipe();
  if (!executable_.has_kernels_and_workspace_of(recipe) || ws::prepared_key(recipe) != prepared_key_)
    return std::nullopt;
  return Executable(*device_, problem(), std::move(recipe));
}

void Plan::place(Addresses& addresses, std::string_view name, const void* data) const {
  // c may be passed when beta is 0, so that callers need not treat that apart.
  Address& address = addresses[name == "c" && problem().has_epilogue() ? kC : find_operand(operands_, name).slot];
  if (address != 0) throw bad_input("operand {} is given twice", name);
  address = reinterpret_cast<Address>(data);
}

void Plan::check(const Addresses& addresses, size_t workspace_bytes) const {
  const size_t needed = executable_.workspace_bytes();
  if (needed > 0 && (workspace_bytes < needed || addresses[kWorkspace] == 0))
    throw bad_input(
        "{} needs {} bytes of workspace but was given {}. Pass workspace_bytes() "
        "bytes, or plan again with max_workspace = 0.",
        kernel_, needed, addresses[kWorkspace] == 0 ? 0 : workspace_bytes);
  if (needed > 0 && addresses[kWorkspace] % 16 != 0)
    throw bad_input("the workspace at {:#x} must be aligned to 16 bytes", addresses[kWorkspace]);

  check_prepared_address(addresses[kPrepared]);

  for (const Operand& operand : operands_) check_address(operand, addresses[operand.slot]);
  const bool is_prepared = addresses[kPrepared] != 0;
  if (is_prepared) refuse_overlap(addresses, workspace_, prepared_);
  for (const Operand& operand : operands_) {
    if (needed > 0) refuse_overlap(addresses, workspace_, operand);
    if (!operand.is_output) continue;
    if (is_prepared) refuse_overlap(addresses, operand, prepared_);
    for (const Operand& other : operands_) refuse_overlap(addresses, operand, other);
  }
}

void Plan::check_address(const Operand& operand, Address address) const {
  if (operand.elements() == 0) return;
  if (address == 0) throw bad_input("operand {} is missing, or null", operand.name);
  if (const int element = bytes_of(operand.type); address % element != 0)
    throw bad_input("{} (at {:#x}) is not aligned to its {}-byte elements", operand.name, address, element);
  if (address % problem().align != 0 && operand.per != Per::result)
    throw bad_input("{} (at {:#x}) is less aligned than the {} bytes that were planned. Plan with align={}.",
                    operand.name, address, problem().align, address & -address);
}

void Plan::prepare(Address weights, Address memory, size_t bytes, Stream stream) const {
  const size_t needed = executable_.prepared_bytes();
  if (needed == 0) return;
  if (bytes < needed || memory == 0)
    throw bad_input("{} prepares {} bytes but was given {}. Pass prepared_bytes() bytes.", kernel_, needed,
                    memory == 0 ? 0 : bytes);
  check_prepared_address(memory);
  check_address(operands_[kSecond], weights);
  Addresses addresses{};
  addresses[kSecond] = weights;
  addresses[kPrepared] = memory;
  refuse_overlap(addresses, prepared_, operands_[kSecond]);
  executable(stream).prepare(weights, memory, stream);
}

}  // namespace ws
