// explain, emit and warm: the commands that need no GPU.
#include <map>

#include "commands.hpp"
#include "core/problem_text.hpp"
#include "jit/nvrtc.hpp"
#include "precompile.hpp"
#include "report.hpp"
#include "tune/choice.hpp"

namespace ws::cli {
namespace {

constexpr size_t kRunnersUp = 5;

void print_explanation(const Json& e, const Request& request, const Choice& choice) {
  const auto line = [](std::string_view label, const std::string& text) {
    print_line(fmt::format("{:<11}{}", label, text));
  };
  line("problem", e["problem"]);
  line("GPU", request.target.name);
  line("kernel", choice.candidate.name);
  if (const auto& record = choice.record)
    line("from", fmt::format("the tuning database: {} us in a {} search, {}", format_figure(record->us),
                             kEffortNames[size_t(record->effort)], record->stored_at));
  else line("from", "the analytic cost; `warpsmith tune` would measure");
  line("estimate",
       fmt::format("{} us; the roofline is {} us", format_figure(e["estimate_us"]), format_figure(e["roofline_us"])));
  for (const Json& pass : e["launches"]) {
    line("launch",
         fmt::format("{}: {} blocks of {} threads, {} of shared memory", pass["entry"].get<std::string>(),
                     pass["blocks"].get<i64>(), pass["threads"].get<int>(), format_bytes(pass["shared_bytes"])));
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

}  // namespace

ExitStatus explain_command(const Settings& settings) {
  const Problem problem = parse_problem(settings.what.at(0));
  const Request request = settings.request(problem, settings.planning_target());
  const Proposal proposal = propose(request);
  const Choice choice = choose(request);
  const Recipe recipe = choice.candidate.recipe();

  Json launches = Json::array(), runners_up = Json::array();
  for (const Pass& pass : recipe.passes)
    launches.push_back({{"entry", pass.source.entry},
                        {"blocks", pass.grid.blocks},
                        {"threads", pass.grid.threads},
                        {"shared_bytes", pass.grid.shared_bytes}});
  // The next few, and the best of each family that they leave out.
  std::map<std::string, int> listed{{Pin(choice.candidate.name).family(), 1}};
  for (const Candidate& other : proposal.candidates) {
    if (other.name != choice.candidate.name &&
        (listed[Pin(other.name).family()]++ == 0 || runners_up.size() < kRunnersUp))
      runners_up.push_back({{"kernel", other.name}, {"estimate_us", other.cost_us}});
  }
  Json explanation = plan_json(to_text(problem), request, choice);
  explanation.update({{"estimate_us", choice.candidate.cost_us},
                      {"roofline_us", request.target.roofline_us(problem)},
                      {"workspace_bytes", recipe.workspace_bytes},
                      {"launches", launches},
                      {"candidates", proposal.candidates.size()},
                      {"runners_up", runners_up},
                      {"declined", proposal.refusals}});
  if (settings.json) print_line(to_line(explanation));
  else print_explanation(explanation, request, choice);
  return kFine;
}

ExitStatus emit_command(const Settings& settings) {
  const Problem problem = parse_problem(settings.what.at(0));
  const Request request = settings.request(problem, settings.planning_target());
  const Choice choice = choose(request);
  const Recipe recipe = choice.candidate.recipe();
  if (recipe.passes.empty()) throw bad_input("the result is empty, so there is no kernel");
  if (settings.format == "cubin" && settings.output.empty())
    throw bad_input("a cubin is not text. Name a file with -o.");

  const KernelSource& source = recipe.passes[recipe.main_pass].source;
  const Nvrtc nvrtc(request.target, settings.format == "ptx" ? Nvrtc::Output::ptx : Nvrtc::Output::cubin);
  const std::string contents =
      settings.format != "cuda"
          ? compile_cached(nvrtc, source).code
          : fmt::format("// {}\n// {}\n// For {}, in C++20.\n{}", to_text(problem), choice.candidate.name,
                        request.target.architecture(), nvrtc.expand(source));
  if (recipe.passes.size() > 1)
    print_note(
        "this is the main kernel of several, which `warpsmith explain` lists. For one that does all, pass "
        "--max-workspace 0.");
  if (settings.output.empty()) fmt::print("{}", contents);
  else write_file(settings.output, contents);
  if (settings.json && !settings.output.empty()) print_line(to_line(plan_json(to_text(problem), request, choice)));
  return kFine;
}

ExitStatus warm_command(const Settings& settings) {
  const std::vector<Row> rows = settings.rows();
  const Target target = settings.planning_target();
  std::vector<Choice> choices;
  std::vector<Candidate> candidates;
  candidates.reserve(rows.size());
  for (const Row& row : rows)
    candidates.push_back(choices.emplace_back(choose(settings.request(row.problem, target))).candidate);

  for (const Row& row : settings.all ? std::span(rows) : std::span<const Row>())
    for (Candidate& candidate : propose(settings.request(row.problem, target)).candidates)
      candidates.push_back(std::move(candidate));

  const std::vector<KernelSource> sources = sources_of(candidates);
  const std::vector<Binary> compiled = compile_with_progress(target, sources);
  std::map<std::string, const Binary*> binaries;
  for (size_t i = 0; i < sources.size(); ++i) binaries[sources[i].text] = &compiled[i];

  Table table({{"name", name_width(rows)}, {"from", -8}, {"registers", 9}, {"spilled", 7}, {"kernel", -1}});
  for (size_t i = 0; i < rows.size(); ++i) {
    Json line = plan_json(rows[i].name, settings.request(rows[i].problem, target), choices[i]);
    int registers = 0, spilled = 0;
    for (const Pass& pass : candidates[i].recipe().passes) {
      registers = std::max(registers, binaries[pass.source.text]->registers);
      spilled += binaries[pass.source.text]->spilled_bytes;
    }
    line.update({{"registers", registers}, {"spilled_bytes", spilled}});
    if (settings.json) print_line(to_line(line));
    else
      table.print({rows[i].name, line["source"], std::to_string(registers), std::to_string(spilled),
                   brief(candidates[i].name)});
  }

  if (!settings.json)
    print_line(fmt::format("\n{} rows are ready for the {}, on {} kernels.", rows.size(), target.name, sources.size()));
  return kFine;
}

}  // namespace ws::cli
