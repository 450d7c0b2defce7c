// profile: cutlass_profiler's interface.
#include "bench.hpp"
#include "commands.hpp"
#include "output.hpp"
#include "precompile.hpp"
#include "supervisor.hpp"
#include "support/version.hpp"

namespace ws::cli {
namespace profiler {
namespace {

constexpr const char* kHelp = R"(Profiles warpsmith's kernels with cutlass_profiler's flags, report and files.

  --operation=gemm|conv2d|conv3d   --mode=profile|dry_run|enumerate|trace   --device=N|emulator   --target=h100
  --kernels=NAME,PATTERN   --kernels-file=FILE   --ignore-kernels=PATTERN
  --verification-enabled=BOOL   --verification-providers=host,device,cublas,cudnn   --epsilon=0.05
  --warmup-iterations=10   --profiling-iterations=100   --workspace-count=N   --use-cuda-graphs
  --dist=uniform,min:-4,max:4|gaussian,mean:0,stddev:4|sequential,start:0,delta:4|identity[,scale:N]   --seed=N
  --output=FILE   --append   --junit-output=FILE   --tags=column:value   --verbose=BOOL   --device-info

Each flag below takes a list. A number may also be first:last[:step] or rand:min:max:count[:multiple].
A tensor is type[:layout], as in --A=f16:row.
{}
Examples:
  warpsmith profile --kernels=cutlass_tensorop_f16_s16816gemm_f16_256x128_32x3_nt_align8 --m=1024:4096:1024
  warpsmith profile --operation=conv2d --conv_kind=fprop --Activation=f16:nhwc --n=8 --h=56 --w=56 --output=conv
  warpsmith profile --kernels='cutlass3x*gemm_bf16*pingpong' --mode=enumerate)";

struct Work {
  size_t point;
  Selection selection;
  double seconds;
};

/// For a kernel's first launch. The supervisor allows its timing loop many times that.
double patience(const Case& problem_case, const Options& options, const Settings& settings) {
  const double launches = double(options.warmup) + options.iterations;
  return kernel_seconds(settings, problem_case.problem.value_or(Problem{})) +
         1e-3 * (options.duration_ms + options.sleep_ms) + launches * (1e-6 + 1e-13 * double(problem_case.flops));
}

/// Works in the child process, where CUDA may start.
class Runner {
 public:
  Runner(compat::Operation operation, const Selector& selector, const Options& options, const Settings& settings,
         Observer& observer)
      : operation_(operation),
        selector_(selector),
        options_(options),
        observer_(observer),
        device_(options.mode == Mode::dry_run ? nullptr : settings.open_device()),
        target_(device_ ? device_->available() : settings.planning_target()) {
    if (options.multiprocessors > 0) target_.multiprocessors = options.multiprocessors;
  }

  Json run(const Selection& selection, const Point& point) const {
    const Case problem_case = make_case(selection, point);
    const Result blank{.name = selection.text,
                       .arguments = values_of(problem_case.arguments),
                       .bytes = problem_case.bytes,
                       .flops = problem_case.flops};
    if (!problem_case.problem) return refusal(blank, problem_case.trouble, problem_case.invalid);
    std::vector<Match> matches;
    try {
      matches = selector_.matches(selection, point, problem_case.arguments, {*problem_case.problem, target_});
    } catch (const InputError& error) {
      return refusal(blank, error.what(), false);
    }

    std::vector<Candidate> candidates;
    candidates.reserve(matches.size());
    for (const Match& match : matches) candidates.push_back(match.candidate);
    const std::vector<KernelSource> sources = sources_of(candidates);
    if (device_ && !device_->is_emulator()) precompile(device_->target(), sources, observer_);
    const auto loaded =
        device_ ? compile_all(*device_, sources, observer_) : std::vector<std::shared_ptr<const Kernel>>();
    std::optional<Bench> bench;
    if (device_ && !matches.empty()) bench.emplace(*device_, problem_case, options_, observer_);

    Json results = Json::array();
    for (const Match& match : matches) {
      Result result = blank;
      result.name = match.name, result.kernel = match.candidate.name(), result.arguments = values_of(match.arguments);
      if (bench) measure(*bench, *problem_case.problem, match, result);
      results.push_back(to_json(result));
    }
    return {{"results", results}};
  }

 private:
  std::vector<std::string> values_of(const Point& arguments) const {
    std::vector<std::string> values = flag_names(operation_);
    for (std::string& value : values)
      value = operation_ != compat::Operation::gemm && value.starts_with("cluster") ? "" : arguments.text(value);
    return values;
  }

  /// A whole name gets a result that says so. A pattern simply has no kernel here.
  static Json refusal(Result result, const std::string& why, bool invalid) {
    if (result.name.empty()) return {{"results", Json::array()}, {"message", why}};
    result.message = why, result.disposition = invalid ? "Invalid problem" : "Not supported";
    result.status = "Error: " + lower(result.disposition);
    return {{"results", Json::array({to_json(result)})}};
  }

  void measure(Bench& bench, const Problem& problem, const Match& match, Result& result) const {
    observer_.progress(result.name, 0, 1);
    if (options_.announce) print_note("profiling " + result.name);
    try {
      if (const auto fault = observer_.known_fault(result.kernel)) throw Error(*fault);
      const Executable executable(*device_, problem, match.candidate.recipe());
      observer_.running(result.kernel);
      bench.run(executable);
      observer_.running("");
      result.verdicts = bench.verify();
      for (const auto& verdict : result.verdicts)
        if (verdict.second != "Not run" && !result.is_failure()) result.disposition = verdict.second;
      if (options_.timed && !device_->is_emulator())
        result.runtime_ms = bench.runtime_ms(executable, match.arguments.text("use_pdl") == "true");
    } catch (const DeviceFault&) {
      throw;
    } catch (const Error& error) {
      observer_.running("");
      result.status = "Error: internal", result.disposition = "Failed", result.message = error.what();
    }
  }

  compat::Operation operation_;
  const Selector& selector_;
  const Options& options_;
  Observer& observer_;
  std::shared_ptr<Device> device_;
  Target target_;
};

struct Tally {
  size_t results = 0, profiled = 0;
  bool failed = false;
};

void warn_of_lacks(const Point& point) {
  for (const char* flag : {"A", "B", "C", "D", "Activation", "Filter", "Output"}) {
    const std::string tensor = point.text(flag), type = tensor.substr(0, tensor.find(':'));
    const int bits = compat::bits_of(type);
    if (type.starts_with('c') || (bits > 0 && bits < 8))
      warn(fmt::format("--{}={} is not supported: warpsmith has no complex types, and none under 8 bits", flag, type));
  }
  if (point.text("op_class") == "sptensorop")
    warn("--op_class=sptensorop is not supported: warpsmith has no sparse operands");
}

void count(Tally& tally, const Result& result, const Options& options) {
  if (!result.message.empty()) warn(fmt::format("{}: {}", result.name, result.message));
  const bool unverified =
      options.verification_required && options.mode != Mode::dry_run && result.disposition == "Not verified";
  if (unverified) warn(fmt::format("no verifier ran for {}, and --verification-required is set", result.name));
  ++tally.results;
  tally.profiled += result.kernel.empty() || result.disposition == "Failed" ? 0 : 1;
  tally.failed = tally.failed || result.is_failure() || unverified;
}

void profile(compat::Operation operation, const Sweep& sweep, const Options& options, const Settings& settings,
             Tally& tally) {
  constexpr size_t kPointsAtOnce = 256;  // bounds the list of work, which is a hundred times as long
  const Selector selector(operation, options);
  Output output(operation, options);
  for (size_t first = 0; first < sweep.size() && options.has_provider; first += kPointsAtOnce) {
    std::vector<Work> work;
    Supervised supervised;
    for (size_t point = first; point < std::min(first + kPointsAtOnce, sweep.size()); ++point) {
      warn_of_lacks(sweep[point]);
      for (const Selection& selection : selector.selections(sweep[point])) {
        work.push_back({point, selection, patience(make_case(selection, sweep[point]), options, settings)});
        supervised.names.push_back(fmt::format("problem {}", point + 1));
      }
    }
    supervised.start = [&](Observer& observer) {
      return [&, runner = Runner(operation, selector, options, settings, observer)](size_t row) {
        return runner.run(work[row].selection, sweep[work[row].point]);
      };
    };
    supervised.kernel_seconds = [&](size_t row) { return work[row].seconds; };
    supervised.finished = [&](size_t row, const Json& answer) {
      if (answer.contains("message"))
        warn(fmt::format("problem {}: {}", work[row].point + 1, answer["message"].get<std::string>()));
      tally.failed = tally.failed || !answer.contains("results");
      for (const Json& item : answer.value("results", Json::array())) {
        Result result = result_from(item);
        result.problem = work[row].point + 1;
        output.add(result);
        count(tally, result, options);
      }
    };
    supervise(supervised);
  }
  output.finish();
}

void print_devices() {
  print_line("Device Name,SM,CUDA Device ID,Phy Device ID");
  for (int i = 0; i < gpu_count(); ++i)
    print_line(fmt::format("{},{},{},{}", gpu(i).target().name, gpu(i).target().sm, i, i));
}

void print_help() {
  std::string lists;
  for (size_t i = 0; i < compat::kOperationNames.size(); ++i) {
    std::string line = fmt::format("\n  {:<7}", compat::kOperationNames[i]);
    for (const std::string& name : flag_names(compat::Operation(i))) {
      if (line.size() + name.size() > 112) lists += std::exchange(line, "\n         ");
      line += " --" + name;
    }
    lists += line + "\n";
  }
  print_line(fmt::format(kHelp, lists));
}

}  // namespace
}  // namespace profiler

ExitStatus profile_command(Words words) {
  using namespace profiler;
  Flags flags(words);
  const Options options = read_options(flags);
  std::vector<Sweep> sweeps;
  sweeps.reserve(compat::kOperationNames.size());
  for (size_t i = 0; i < compat::kOperationNames.size(); ++i)
    sweeps.emplace_back(compat::Operation(i), flags, options.seed);
  flags.warn_of_unknown();
  if (options.help) return print_help(), kFine;
  if (options.version) return print_line(fmt::format("warpsmith {}", kVersion)), kFine;
  if (options.device_info) return print_devices(), kFine;

  const Settings settings{.device = options.device, .target = options.target};
  settings.validate();
  if (settings.emulated() && options.timed) warn("the emulator verifies, and times nothing");
  Tally tally;
  for (const compat::Operation operation : options.operations)
    profile(operation, sweeps[size_t(operation)], options, settings, tally);
  if (tally.results == 0) warn("no kernel matches. --mode=enumerate with fewer filters lists those that there are.");
  const bool unmet = (options.error_on_no_match && tally.results == 0) ||
                     (options.error_if_nothing_is_profiled && tally.profiled == 0);
  return tally.failed || unmet ? kFailed : kFine;
}

}  // namespace ws::cli
