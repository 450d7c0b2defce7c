// cliffs: finds the layers that are furthest from the hardware's limit, with no GPU.
#include "commands.hpp"
#include "destinations.hpp"
#include "model/sampler.hpp"
#include "problem/text.hpp"
#include "report.hpp"

namespace ws::cli {
namespace {

constexpr size_t kShownRows = 20;
/// No call is shorter than a launch, so without this the smallest layers would come first.
constexpr double kLaunchUs = 2;

struct Ranked {
  Row row;
  std::string kernel;
  double estimate_us = 0, roofline_us = 0;

  double ratio() const { return estimate_us / (roofline_us + kLaunchUs); }
};

std::vector<Row> drawn_rows(const Settings& settings) {
  std::vector<Row> rows(settings.count);
  for (size_t i = 0; i < rows.size(); ++i)
    rows[i] = {fmt::format("layer_{}_{}", settings.seed, i), sample_problem(settings.seed, i)};
  return rows;
}

/// The worst come first.
std::vector<Ranked> rank_rows(const Settings& settings, const std::vector<Row>& rows) {
  const Target target = settings.planning_target();
  std::vector<Ranked> all(rows.size());
  parallel_for(rows.size(), [&](size_t i) {
    const Candidate first = ranked(settings.request(rows[i].problem, target)).candidates.front();
    all[i] = {rows[i], first.name(), first.estimate.us, target.roofline_us(rows[i].problem)};
  });
  std::ranges::stable_sort(all, std::greater(), &Ranked::ratio);
  return all;
}

}  // namespace

ExitStatus cliffs_command(const Settings& settings) {
  check_destinations({settings.output});
  const std::vector<Ranked> all = rank_rows(settings, drawn_rows(settings));
  std::vector<Row> rows;
  std::vector<double> ratios;
  for (const Ranked& each : all) {
    rows.push_back(each.row);
    ratios.push_back(each.ratio());
  }
  if (!settings.output.empty()) write_file(settings.output, to_workload(rows));

  Table table({{"ratio", 6}, {"estimate us", 11}, {"roofline us", 11}, {"family", -10}, {"problem", -1}});
  for (const Ranked& each :
       std::span(all).first(settings.all || settings.json ? all.size() : std::min(all.size(), kShownRows))) {
    if (settings.json)
      print_line(to_line({{"name", each.row.name},
                          {"problem", to_text(each.row.problem)},
                          {"kernel", each.kernel},
                          {"status", "ok"},
                          {"estimate_us", each.estimate_us},
                          {"roofline_us", each.roofline_us},
                          {"ratio", each.ratio()}}));
    else
      table.print({format_figure(each.ratio()), format_figure(each.estimate_us), format_figure(each.roofline_us),
                   Pin(each.kernel).family(), to_text(each.row.problem)});
  }
  if (!settings.json)
    print_line(
        fmt::format("\nOver {}, the median ratio is {}.", counted(all.size(), "layer"), format_figure(median(ratios))));
  return kFine;
}

}  // namespace ws::cli
