// explain: which kernel would run a problem, and why it is as fast as it is.
#include <map>

#include "commands.hpp"
#include "compat/names.hpp"
#include "jit/nvrtc.hpp"
#include "model/model.hpp"
#include "problem/text.hpp"
#include "report.hpp"

namespace ws::cli {
namespace {

constexpr size_t kRunnersUp = 5;

/// Registers, and all that follows from them, need the kernel compiled.
Json describe(const Pass& pass, const Target& target) {
  const Grid& grid = pass.grid;
  Json launch{{"entry", pass.source.entry},
              {"blocks", grid.blocks},
              {"threads", grid.threads},
              {"shared_bytes", grid.shared_bytes}};
  try {
    const Binary binary = compile_cached(Nvrtc(target), pass.source);
    const int resident = target.resident_blocks(grid.threads, binary.registers, grid.shared_bytes);
    launch.update({{"registers", binary.registers},
                   {"spilled_bytes", binary.spilled_bytes},
                   {"resident_blocks", resident},
                   {"occupancy", double(resident) * grid.threads / target.threads_per_multiprocessor()},
                   {"waves", double(std::max(grid.blocks, pass.work.units)) / resident / target.multiprocessors}});
  } catch (const Error& error) {
    warn(fmt::format("registers and occupancy are left out: {}", error.what()));
  }
  return launch;
}

void print_explanation(const Json& e, const Request& request, const Choice& choice) {
  const auto line = [](std::string_view label, const std::string& text) {
    print_line(fmt::format("{:<11}{}", label, text));
  };
  if (e["name"] != e["problem"]) line("name", printable(e["name"].get<std::string>()));
  line("problem", e["problem"]);
  line("GPU", request.target.name);
  line("kernel", choice.candidate.name());
  if (const auto& record = choice.record)
    line("from", fmt::format("the tuning database: {} us in a {} search, {}", format_figure(record->us),
                             kEffortNames[size_t(record->effort)], record->stored_at));
  else if (choice.by_model) line("from", model_for(request.target)->title() + "; `warpsmith tune` would measure");
  else
    line("from", fmt::format("the analytic cost, as no model knows {} on sm_{}; `warpsmith tune` would measure",
                             choice.candidate.knobs.family(), request.target.sm));
  line("estimate",
       fmt::format("{} us; the roofline is {} us", format_figure(e["estimate_us"]), format_figure(e["roofline_us"])));
  const bool by_memory = e["bound"] == "memory";
  line("bound by",
       fmt::format("{}: the least bytes take {} us, and the arithmetic {} us", by_memory ? "memory" : "arithmetic",
                   format_figure(e["memory_us"]), format_figure(e["arithmetic_us"])));
  if (e.contains("tile"))
    line("tiles", fmt::format("{} of {}, which are {:.0f}% full", e["tiles"].get<i64>(), e["tile"].get<std::string>(),
                              100 * e["tile_fill"].get<double>()));
  for (const Json& pass : e["launches"]) {
    line("launch",
         fmt::format("{}: {} of {} threads, {} of shared memory", pass["entry"].get<std::string>(),
                     counted(pass["blocks"], "block"), pass["threads"].get<int>(), format_bytes(pass["shared_bytes"])));
    if (!pass.contains("registers")) continue;
    line("",
         fmt::format("{} registers, {} bytes spilled; {} on a multiprocessor, which is {:.0f}% occupancy; {:.2f} waves",
                     pass["registers"].get<int>(), pass["spilled_bytes"].get<int>(), pass["resident_blocks"].get<int>(),
                     100 * pass["occupancy"].get<double>(), pass["waves"].get<double>()));
  }
  line("workspace", format_bytes(e["workspace_bytes"]));
  if (!e["runners_up"].empty())
    print_line(
        fmt::format("\nRunners-up among {} candidates, with their estimates in us:", e["candidates"].get<int>()));
  for (const Json& other : e["runners_up"])
    print_line(fmt::format("{:>9}  {}", format_figure(other["estimate_us"]), other["kernel"].get<std::string>()));
  if (!e["declined"].empty()) print_line("\nDeclined:");
  for (const Json& refusal : e["declined"]) print_line("  " + refusal.get<std::string>());
}

void explain(const Settings& settings, const Row& row, const Target& target) {
  const Problem& problem = row.problem;
  const Request request = settings.request(problem, target);
  const Proposal proposal = ranked(request);
  const Choice choice = choose(request);
  const Recipe recipe = choice.candidate.recipe();

  Json launches = Json::array(), runners_up = Json::array();
  for (const Pass& pass : recipe.passes)
    if (pass.when.unprepared) launches.push_back(describe(pass, request.target));
  // The next few, and the best of each family that they leave out.
  std::map<std::string, int> listed{{choice.candidate.knobs.family(), 1}};
  for (const Candidate& other : proposal.candidates) {
    if (other.name() != choice.candidate.name() &&
        (listed[other.knobs.family()]++ == 0 || runners_up.size() < kRunnersUp || settings.all))
      runners_up.push_back({{"kernel", other.name()}, {"estimate_us", other.estimate.us}});
  }
  Json explanation = plan_json(row, request.target, choice);
  explanation.update({{"estimate_us", choice.candidate.estimate.us},
                      {"roofline_us", request.target.roofline_us(problem)},
                      {"workspace_bytes", recipe.workspace_bytes},
                      {"launches", launches},
                      {"candidates", proposal.candidates.size()},
                      {"runners_up", runners_up},
                      {"declined", proposal.refusals}});
  explanation.update({{"memory_us", target.memory_us(problem)},
                      {"arithmetic_us", target.arithmetic_us(problem)},
                      {"bound", target.memory_us(problem) >= target.arithmetic_us(problem) ? "memory" : "arithmetic"}});
  if (const Pin& kernel = choice.candidate.knobs; kernel.has("tile")) {
    const Pass::Work& work = recipe.passes[recipe.main_pass].work;
    explanation.update({{"tile", fmt::format("{}x{}x{}", kernel.get("tile", 0, 0), kernel.get("tile", 0, 1),
                                             kernel.get("tile", 0, 2))},
                        {"tiles", work.units},
                        {"tile_fill", work.fill}});
    if (!problem.is_quantised_or_grouped()) explanation["cutlass_name"] = compat::name_of(problem, kernel);
  }
  if (settings.json) print_line(to_line(explanation));
  else print_explanation(explanation, request, choice);
}

}  // namespace

ExitStatus explain_command(const Settings& settings) {
  const std::vector<Row> rows = settings.rows();
  const Target target = settings.planning_target();
  if (rows.size() == 1) {
    explain(settings, rows[0], target);
    return kFine;
  }
  return try_each_row(settings, rows, [&](size_t row) {
    if (row > 0 && !settings.json) print_line("");
    explain(settings, rows[row], target);
  });
}

}  // namespace ws::cli
