// run: one problem on the user's arrays.
#include <map>

#include "api/planner.hpp"
#include "commands.hpp"
#include "destinations.hpp"
#include "problem/text.hpp"
#include "support/npy.hpp"
#include "terminal.hpp"

namespace ws::cli {
namespace {

using Files = std::map<Slot, std::string>;

/// A file for every operand. The result's comes from -o, and a copy's is named like an input's.
Files name_files(const Settings& settings, const Problem& problem) {
  const std::vector<Operand> operands = all_operands(problem);
  Files files{{kOut, settings.output}};
  for (const std::string& argument : std::span(settings.what).subspan(1)) {
    const size_t equals = argument.find('=');
    if (equals == std::string::npos)
      throw bad_input("{} must be written NAME=FILE, as in {}=input.npy", quote(argument), operands[0].name);
    const Operand& operand = find_operand(operands, argument.substr(0, equals));
    if (operand.slot == kOut) throw bad_input("{} is this problem's result. Name its file with -o.", operand.name);
    if (!files.emplace(operand.slot, argument.substr(equals + 1)).second)
      throw bad_input("{} is given twice", operand.name);
  }
  if (problem.beta == 0 && files.contains(kC)) warn("c is not read, because beta is 0");
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  for (const Operand& operand : needed_operands(problem)) {
    if (files[operand.slot].empty())
      throw bad_input("{0} is missing. Add {0}=FILE.npy, for an array of shape {1}.", operand.name,
                      format_integers(operand.shape));
    // As in the library, the result may take the place of what is added to it.
    const bool in_place = operand.name == "c" || operand.name == "residual";
    if (operand.is_output) outputs.push_back(files[operand.slot]);
    else if (!in_place) inputs.push_back(files[operand.slot]);
  }
  check_destinations(outputs, inputs);
  return files;
}

std::string load(const Operand& operand, const std::string& path) {
  const std::string file = read_start(path, largest_npy_bytes(operand));
  try {
    return from_npy(file, operand);
  } catch (const InputError& error) {
    throw bad_input("{}: {}", path, error.what());
  }
}

}  // namespace

ExitStatus run_command(const Settings& settings) {
  const Problem problem = parse_problem(settings.what.at(0));
  const Files files = name_files(settings, problem);
  std::map<Slot, std::string> inputs;
  for (const Operand& operand : needed_operands(problem))
    if (!operand.is_output) inputs[operand.slot] = load(operand, files.at(operand.slot));

  const std::shared_ptr<Device> device = settings.open_device();
  const Plan plan = make_plan(device, settings.request(problem, device->available()));
  const std::unique_ptr<Queue> queue = device->make_queue();
  std::vector<Buffer> buffers;
  Addresses addresses{};
  addresses[kWorkspace] = buffers.emplace_back(*device, plan.executable().workspace_bytes()).address();
  for (const Operand& operand : plan.operands()) {
    addresses[operand.slot] = buffers.emplace_back(*device, operand.span_bytes()).address();
    // A grouped product skips the rows past its last offset, and a file must not get what the memory held.
    if (operand.is_output) queue->set(addresses[operand.slot], 0, operand.span_bytes());
    else queue->upload(addresses[operand.slot], inputs[operand.slot]);
  }
  plan.executable().run(addresses, queue->stream());
  for (const Operand& operand : plan.operands()) {
    if (operand.is_output)
      write_file(files.at(operand.slot),
                 to_npy(queue->download(addresses[operand.slot], operand.span_bytes()), operand));
  }
  const std::string text = to_text(problem);
  if (settings.json)
    print_line(to_line(
        {{"name", text}, {"problem", text}, {"kernel", plan.kernel()}, {"device", device->name()}, {"status", "ok"}}));
  else print_line(fmt::format("Wrote {}, from {} on the {}.", settings.output, plan.kernel(), device->name()));
  return kFine;
}

}  // namespace ws::cli
