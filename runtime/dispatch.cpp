// Chooses among this bundle's kernels, by GPU and problem.
#include <deque>

#include "api/plan.hpp"
#include "bundle/bundle.hpp"
#include "jit/sources.hpp"
#include "mybundle.h"
#include "problem/text.hpp"

/// From contents.cpp.
std::string_view bundled_file(std::string_view name);

struct mybundle_plan {
  ws::Plan plan;
  std::vector<mybundle_operand> operands;
};

namespace {

const ws::Bundle& bundle() {
  static const ws::Bundle instance([](const std::string& file) { return std::string(bundled_file(file)); });
  return instance;
}

struct Layers {
  std::deque<std::string> texts;
  std::vector<mybundle_layer> all;

  Layers() {
    for (const std::string_view line : ws::split(ws::trim(bundled_file("layers.tsv")), '\n')) {
      const std::vector<std::string_view> cells = ws::split(line, '\t');
      all.push_back({texts.emplace_back(cells.back()).c_str(), texts.emplace_back(cells.front()).c_str()});
    }
  }
};

class NoKernel : public ws::Error {
  using Error::Error;
};

thread_local std::string last_error;

template <class Work>
mybundle_status guarded(const Work& work) {
  try {
    work();
    return MYBUNDLE_OK;
  } catch (const std::exception& error) {
    last_error = error.what();
    if (dynamic_cast<const NoKernel*>(&error) != nullptr) return MYBUNDLE_NO_KERNEL;
    return dynamic_cast<const ws::InputError*>(&error) != nullptr ? MYBUNDLE_BAD_INPUT : MYBUNDLE_ERROR;
  }
}

ws::Candidate choose(const ws::Request& request) {
  const auto is_cached = [&](const ws::KernelSource& source) {
    return bundle().cubin(request.target, source) != nullptr;
  };
  std::optional<ws::Candidate> choice = bundle().listed(request);
  if (!choice || !ws::is_held(*choice, is_cached))
    choice = ws::best_held(request, bundle().kernels(request.target), is_cached);
  if (choice) return *choice;
  throw NoKernel(fmt::format("no bundled kernel can run {} on the {} ({}). Export again with that problem and target.",
                             ws::to_text(request.problem), request.target.name, request.target.architecture()));
}

}  // namespace

/// In place of the kernels' sources.
std::uint64_t ws::sources_hash() { return bundle().sources(); }

/// In place of a compiler.
ws::Binary ws::compile_for(const Device& device, const KernelSource& source) {
  return {*bundle().cubin(device.target(), source)};
}

const char* mybundle_last_error() { return last_error.c_str(); }

const mybundle_layer* mybundle_layer_at(size_t index) {
  static const Layers layers;
  return index < layers.all.size() ? &layers.all[index] : nullptr;
}

mybundle_status mybundle_plan_create(const char* problem, size_t max_workspace, mybundle_plan** plan) {
  return guarded([&] {
    if (problem == nullptr || plan == nullptr) throw ws::bad_input("the problem and the plan's place must not be null");
    *plan = nullptr;
    const ws::Problem parsed = ws::parse_problem(problem);
    const std::shared_ptr<ws::Device> device(std::shared_ptr<void>(), &ws::gpu());
    const ws::Request request{parsed, device->available(), {}, max_workspace};
    auto made = std::make_unique<mybundle_plan>(mybundle_plan{{device, request, choose(request)}});
    for (const ws::Operand& operand : made->plan.operands())
      made->operands.push_back({operand.name.c_str(), operand.span_bytes(), int(operand.is_output)});
    *plan = made.release();
  });
}

void mybundle_plan_destroy(mybundle_plan* plan) { delete plan; }
const char* mybundle_plan_kernel(const mybundle_plan* plan) { return plan->plan.kernel().c_str(); }
size_t mybundle_plan_workspace_bytes(const mybundle_plan* plan) { return plan->plan.executable().workspace_bytes(); }

const mybundle_operand* mybundle_plan_operand_at(const mybundle_plan* plan, size_t index) {
  return index < plan->operands.size() ? &plan->operands[index] : nullptr;
}

mybundle_status mybundle_plan_run(const mybundle_plan* plan, const mybundle_argument* arguments, size_t count,
                                  void* stream, void* workspace, size_t workspace_bytes) {
  return guarded([&] {
    if (plan == nullptr || (arguments == nullptr && count > 0))
      throw ws::bad_input("the plan or its arguments are null");
    ws::Addresses addresses{};
    for (const mybundle_argument& argument : std::span(arguments, count))
      plan->plan.place(addresses, argument.name == nullptr ? "" : argument.name, argument.data);
    addresses[ws::kWorkspace] = reinterpret_cast<ws::Address>(workspace);
    plan->plan.check(addresses, workspace_bytes);
    plan->plan.executable(stream).run(addresses, stream);
  });
}
