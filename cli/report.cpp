#include "report.hpp"

#include <algorithm>
#include <cmath>

#include "destinations.hpp"
#include "problem/text.hpp"

namespace ws::cli {
namespace {

std::vector<Table::Column> columns_for(Job job, const std::vector<Row>& rows) {
  const Table::Column name{"name", name_width(rows)}, status{"status", -6}, kernel{"kernel", -1};
  if (job == Job::check) return {name, status, {"right", 7}, kernel};
  if (job == Job::tune) return {name, status, {"us", 7}, {"tried", 6}, kernel};
  return {name,        status,          {"us", 7},        {"spread", 6},   {"TFLOP/s", 7},
          {"GB/s", 5}, {"roofline", 8}, {"vendor us", 9}, {"speed-up", 8}, kernel};
}

std::string figure(const Json& result, const char* key) {
  return result.contains(key) ? format_figure(result[key]) : "-";
}

/// The keys that every command gives a row.
Json row_json(const Row& row) {
  Json line{{"name", row.name},
            {"problem", to_text(row.problem)},
            {"count", row.count},
            {"kernel", nullptr},
            {"device", nullptr}};
  if (!row.workload.empty()) line["workload"] = row.workload;
  return line;
}

}  // namespace

ExitStatus try_each_row(const Settings& settings, const std::vector<Row>& rows,
                        const std::function<void(size_t row)>& work) {
  ExitStatus status = kFine;
  for (size_t i = 0; i < rows.size(); ++i) {
    try {
      work(i);
    } catch (const Error& error) {
      status = std::max(status, dynamic_cast<const InputError*>(&error) != nullptr ? kBadInput : kFailed);
      Json line = row_json(rows[i]);
      line.update({{"status", "error"}, {"message", error.what()}});
      if (settings.json) print_line(to_line(line));
      print_note(fmt::format("{}: {}", printable(rows[i].name), error.what()));
    }
  }
  return status;
}

Json plan_json(const Row& row, const Target& target, const Choice& choice) {
  Json line = row_json(row);
  line.update({{"kernel", choice.candidate.name()},
               {"device", target.name},
               {"status", "ok"},
               {"source", choice.record     ? "database"
                          : choice.by_model ? "model"
                                            : "analytic"}});
  return line;
}

int name_width(const std::vector<Row>& rows) {
  size_t width = 1;
  for (const Row& row : rows) width = std::max(width, row.name.size());
  return -int(std::min<size_t>(width, 100));
}

std::string brief(const std::string& kernel) {
  const size_t colon = kernel.find(':');
  std::string text = kernel.substr(0, colon);
  if (colon == std::string::npos) return text;
  for (const std::string_view field : split(std::string_view(kernel).substr(colon + 1), ',')) {
    if (field.starts_with("load=") || field.starts_with("tile=")) text += fmt::format(" {}", field.substr(5));
    const bool notable = field.starts_with("teams=") || field.starts_with("cluster=") ||
                         field.starts_with("resident=") || field.starts_with("split=") ||
                         field.starts_with("winograd=");
    if (field == "swap=1" || (notable && !field.ends_with("=1") && !field.ends_with("=1x1")))
      text += fmt::format(" {}", field);
  }
  return text;
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

void report_compiles(const std::vector<double>& seconds) {
  if (seconds.empty()) return;
  print_note(fmt::format("compiled {}; the median took {:.2f} s", counted(seconds.size(), "kernel"), median(seconds)));
}

Report::Report(Job job, const Settings& settings, const std::vector<Row>& rows)
    : job_(job), settings_(settings), table_(columns_for(job, rows)) {
  if (!settings.baseline.empty()) baseline_.emplace(read_results(settings.baseline));
  std::vector<std::string> inputs = settings.what;
  inputs.push_back(settings.baseline);
  check_destinations({settings.html, settings.csv}, inputs);
}

void Report::add(const Row& row, const Json& result) {
  Json line = row_json(row);
  line.update(result);
  line.erase("bad_input");
  if (baseline_) baseline_->compare(line);
  if (line.value("change", "") == "slower") status_ = std::max(status_, kFailed);
  if (job_ == Job::bench) lines_.push_back(line);
  count(row, result);
  if (settings_.json) print_line(to_line(line));
  else table_.print(cells(line));
  if (!settings_.json && result.contains("alone_us"))
    print_line(fmt::format("  alone: {} us, against the vendor's {} us", figure(result, "alone_us"),
                           figure(result, "vendor_alone_us")));
  if (result.contains("message")) print_note(fmt::format("{}: {}", row.name, result["message"].get<std::string>()));
  for (const Json& trial : result.value("candidates", Json::array())) {
    if (trial.contains("message"))
      print_note(
          fmt::format("{}: {}: {}", row.name, trial["kernel"].get<std::string>(), trial["message"].get<std::string>()));
  }
}

void Report::count(const Row& row, const Json& result) {
  ++rows_;
  if (const std::string device = result.value("device", ""); !device.empty()) devices_.insert(device);
  kernels_ += result.value("candidates", Json::array()).size();
  if (result["status"] != "ok") {
    ++failed_;
    status_ = std::max(status_, result.contains("bad_input") ? kBadInput : kFailed);
  }
  if (!result.contains("vendor_us") || !result.contains("us")) return;
  const double us = result["us"], vendor_us = result["vendor_us"];
  ++totals_.compared;
  totals_.log_speedup += std::log(vendor_us / us);
  totals_.log_serial_speedup += std::log(vendor_us / result.value("serial_us", us));
  totals_.us += row.count * us;
  totals_.vendor_us += row.count * vendor_us;
}

std::vector<std::string> Report::cells(const Json& result) const {
  std::vector<std::string> cells{result["name"], result["status"]};
  const Json trials = result.value("candidates", Json::array());
  if (result["kernel"].is_null()) return cells;
  if (job_ == Job::check) {
    const auto right =
        std::count_if(trials.begin(), trials.end(), [](const Json& trial) { return trial["status"] == "ok"; });
    cells.push_back(fmt::format("{}/{}", right, trials.size()));
  } else if (job_ == Job::tune) {
    cells.insert(cells.end(), {figure(result, "us"), trials.empty() ? "stored" : std::to_string(trials.size())});
  } else {
    const bool timed = result.contains("us");
    const auto over_time = [&](const char* key) { return result.value(key, 0.0) / result["us"].get<double>(); };
    cells.insert(cells.end(),
                 {figure(result, "us"), timed ? fmt::format("{:.1f}%", 100 * result.value("spread", 0.0)) : "-",
                  figure(result, "tflops"), figure(result, "gbps"),
                  timed ? fmt::format("{:.0f}%", 100 * over_time("roofline_us")) : "-", figure(result, "vendor_us"),
                  timed && result.contains("vendor_us") ? fmt::format("{:.2f}x", over_time("vendor_us")) : "-"});
  }
  cells.push_back(brief(result["kernel"]));
  return cells;
}

void Report::print_changes() const {
  std::map<std::string, int> counts;
  Table table({{"against the baseline", -40}, {"was us", 7}, {"is us", 7}, {"change", 8}});
  for (const Json& line : lines_) {
    const std::string change = line.value("change", "absent");
    ++counts[change];
    if (settings_.json || (change != "slower" && change != "faster")) continue;
    if (counts["slower"] + counts["faster"] == 1) print_line("");
    const double percent = 100 * (line["us"].get<double>() / line["baseline_us"].get<double>() - 1);
    table.print({line["name"], figure(line, "baseline_us"), figure(line, "us"), fmt::format("{:+.1f}%", percent)});
  }
  print_note(
      fmt::format("against {}: {} slower, {} faster, {} within noise, and {} with no time for that problem and GPU",
                  settings_.baseline, counts["slower"], counts["faster"], counts["same"], counts["absent"]));
}

ExitStatus Report::finish() const {
  if (!settings_.html.empty()) write_file(settings_.html, to_html(lines_));
  if (!settings_.csv.empty()) write_file(settings_.csv, to_csv(lines_));
  ExitStatus status = status_;
  if (baseline_) print_changes();
  if (baseline_ && std::ranges::none_of(lines_, [](const Json& line) { return line.contains("change"); })) {
    print_note(fmt::format("nothing was compared: {} has no time for any of these problems on this model of GPU",
                           settings_.baseline));
    status = std::max(status, kFailed);
  }
  if (settings_.json) return status;
  std::string summary = fmt::format("\n{} of {} ok", rows_ - failed_, counted(rows_, "row"));
  if (!devices_.empty()) summary += fmt::format(" on the {}", fmt::join(devices_, " and "));
  if (job_ != Job::bench)
    summary += fmt::format("; {} {}", counted(kernels_, "kernel"), job_ == Job::check ? "checked" : "tried");
  print_line(summary + ".");
  const Totals& t = totals_;
  if (job_ == Job::bench && t.compared < rows_)
    print_line(
        fmt::format("For {}, cuBLAS and cuDNN gave no time to compare with.", counted(rows_ - t.compared, "row")));
  if (t.compared > 0) {
    print_line(fmt::format("Speed-up, geometric mean: {:.2f}x ({:.2f}x without dependent launch).",
                           std::exp(t.log_speedup / t.compared), std::exp(t.log_serial_speedup / t.compared)));
    print_line(fmt::format("Total, weighted by count: {} us, against the vendor's {} us.", format_figure(t.us),
                           format_figure(t.vendor_us)));
  }
  return status;
}

}  // namespace ws::cli
