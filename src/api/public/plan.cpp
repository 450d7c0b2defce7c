#include <map>

#include "api/public/internals.hpp"
#include "compat/nearest.hpp"
#include "problem/text.hpp"
#include "support/version.hpp"

namespace warpsmith {

static_assert(int(DType::u4) == int(ws::Type::u4) && int(DType::f64) == int(ws::Type::f64));

const char* version() { return ws::kVersion; }

Problem::Problem(std::shared_ptr<const State> state) : state_(std::move(state)) {}
Problem::Problem(std::string_view text) : state_(std::make_shared<State>(State{ws::parse_problem(text)})) {}

std::string Problem::text() const { return ws::to_text(state_->problem); }
double Problem::flops() const { return state_->problem.flops(); }
double Problem::bytes() const { return ws::bytes_moved(state_->problem); }

std::vector<OperandInfo> Problem::operands() const {
  std::vector<OperandInfo> result;
  for (const ws::Operand& operand : ws::needed_operands(state_->problem))
    result.push_back(
        {operand.name, DType(operand.type), operand.shape, operand.strides, operand.span_bytes(), operand.is_output});
  return result;
}

std::shared_ptr<ws::Device> open_device(const Options& options) {
  if (options.device != kEmulator) {
    if (!options.target.empty())
      throw ws::bad_input("target {} is for the emulator: set device to kEmulator, or leave target empty",
                          ws::quote(options.target));
    return {std::shared_ptr<void>(), &ws::gpu(options.device)};
  }
  const ws::Target target = ws::parse_target(options.target.empty() ? "h100" : options.target);
  static std::mutex mutex;
  static std::map<std::string, std::shared_ptr<ws::Device>> emulators;
  const std::lock_guard lock(mutex);
  std::shared_ptr<ws::Device>& emulator = emulators[target.name];
  if (!emulator) emulator = ws::make_emulator(target);
  return emulator;
}

ws::Request request_for(const ws::Problem& problem, ws::Device& device, const Options& options, Stream stream) {
  ws::Request request{problem, device.available(stream, options.spare_multiprocessors), {}, options.max_workspace};
  if (options.batch_invariant) {
    request.problem.invariant = true;
    ws::validate(request.problem);
  }
  request.pin = ws::compat::pin_for(request, options.kernel);
  return request;
}

ws::Addresses addresses_of(const ws::Plan& plan, std::span<const Argument> arguments) {
  ws::Addresses addresses{};
  for (const Argument& argument : arguments) plan.place(addresses, argument.name, argument.data);
  return addresses;
}

Plan::Plan(const Problem& problem, const Options& options) {
  const std::shared_ptr<ws::Device> device = open_device(options);
  const ws::Request request = request_for(Internals::of(problem), *device, options);
  state_ = std::make_shared<State>(
      State{Internals::wrap(request.problem), ws::make_plan(device, request, options.spare_multiprocessors)});
}

const Problem& Plan::problem() const { return state_->problem; }
const std::string& Plan::kernel() const { return state_->plan.kernel(); }
std::size_t Plan::workspace_bytes() const { return state_->plan.executable().workspace_bytes(); }

std::string Plan::cutlass_name() const { return ws::compat::name_of(state_->plan.problem(), ws::Pin(kernel())); }
int Plan::device() const { return state_->plan.device().ordinal().value_or(kEmulator); }

std::size_t Plan::prepared_bytes() const { return state_->plan.executable().prepared_bytes(); }

Prepared Plan::prepare(const void* w, Workspace memory, Stream stream) const {
  state_->plan.prepare(reinterpret_cast<ws::Address>(w), reinterpret_cast<ws::Address>(memory.data), memory.bytes,
                       stream);
  return {memory.data, state_->plan.prepared_key()};
}

void Plan::run(std::span<const Argument> operands, Stream stream, Workspace workspace, Prepared prepared) const {
  ws::Addresses addresses = addresses_of(state_->plan, operands);
  addresses[ws::kWorkspace] = reinterpret_cast<ws::Address>(workspace.data);
  state_->plan.place_prepared(addresses, reinterpret_cast<ws::Address>(prepared.data), prepared.key);
  state_->plan.check(addresses, workspace.bytes);
  state_->plan.executable(stream).run(addresses, stream);
}

}  // namespace warpsmith
