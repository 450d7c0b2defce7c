#include "jobs.hpp"

#include "jit/nvrtc.hpp"
#include "measure/peers/peers.hpp"
#include "problem/text.hpp"
#include "results.hpp"
#include "support/version.hpp"
#include "tune/tuner.hpp"

namespace ws::cli {
namespace {

constexpr int kBenchRounds = 21;
constexpr std::array kStatusNames{"ok", "wrong", "error"};

/// Lists the trials, and makes the first failure the row's. Those of a search leave its winner standing, but still
/// fail the run: each is a bug.
void add_trials(Json& result, const std::vector<Trial>& trials) {
  for (const Trial& trial : trials) {
    Json item{{"kernel", trial.kernel}, {"status", kStatusNames[size_t(trial.status)]}, {"estimate_us", trial.cost_us}};
    if (trial.timing) item["us"] = trial.timing->us;
    if (trial.status != Status::ok) item["message"] = trial.message;
    if (trial.status != Status::ok && result["status"] == "ok") result["status"] = item["status"];
    result["candidates"].push_back(item);
  }
}

/// Of those that are installed.
Json versions() {
  Json found{{"warpsmith", kVersion}};
  const std::initializer_list<std::pair<const char*, std::string (*)()>> sources{
      {"CUDA driver", driver_version}, {"NVRTC", Nvrtc::version}, {"cuBLAS", cublas_version}, {"cuDNN", cudnn_version}};
  for (const auto& [name, version] : sources) {
    try {
      found[name] = version();
    } catch (const Error&) {
      continue;
    }
  }
  return found;
}

}  // namespace

Problem shrink(const Problem& problem) {
  // Each size keeps its remainder, and with it its alignment and its ragged edge.
  const auto at_most = [](i64 size, i64 whole, i64 unit) { return std::min(size, whole + size % unit); };
  Problem small = problem;
  if (Gemm* gemm = small.gemm()) {
    gemm->m = at_most(gemm->m, 256, 16);
    gemm->n = at_most(gemm->n, 256, 16);
    gemm->batch = std::min(gemm->batch, 2L);
    gemm->groups = std::min(gemm->groups, 4L);
    if (gemm->group_axis == GroupAxis::k) gemm->k = at_most(gemm->k, 1024, 16);
  } else if (Norm* norm = small.norm()) {
    norm->n = norm->rank == 0 ? at_most(norm->n, 32, 8) : std::min(norm->n, 2L);
    for (i64& size : norm->sizes) size = at_most(size, norm->rank == 1 ? 64 : 8, 8);
  } else if (SlidingWindow* window = small.window(); window && problem.kind() != Kind::wgrad) {
    window->n = std::min(window->n, 1L);
    for (WindowAxis& axis : window->axes)
      axis.size = at_most(axis.size, round_up(axis.reach() - std::min(axis.after, 0L) + 4, 8L), 8);
  }
  validate(small);
  return small;
}

JobRunner::JobRunner(Job job, const Settings& settings, const std::vector<Row>& rows, Observer& observer)
    : job_(job),
      settings_(settings),
      rows_(rows),
      observer_(observer),
      device_(settings.open_device()),
      lookahead_(
          *device_, rows.size(), [this](size_t row) { return work_for(rows_[row]); }, observer) {}

Json JobRunner::run(size_t row) {
  lookahead_.prepare(row);
  return job_ == Job::check ? check(rows_[row]) : job_ == Job::tune ? tune(rows_[row]) : bench(rows_[row]);
}

Lookahead::Work JobRunner::work_for(const Row& row) const {
  const Request whole = request(row.problem);
  if (job_ != Job::check && !settings_.no_tune) {
    std::vector<Candidate> candidates;
    if (!tuned_choice(whole, settings_.effort)) candidates = shortlist(whole, settings_.effort);
    if (settings_.effort == Effort::first && !candidates.empty()) candidates.resize(1);
    return {row.problem, candidates};
  }
  std::vector<Candidate> candidates = settings_.all ? propose(whole).candidates : std::vector{choose(whole).candidate};
  if (!settings_.shrink) return {row.problem, candidates};
  Request small = request(shrink(row.problem));
  for (Candidate& candidate : candidates) {
    small.pin = candidate.knobs;
    candidate = propose(small).candidates.front();
  }
  return {small.problem, candidates};
}

Json JobRunner::check(const Row& row) const {
  const auto [problem, candidates] = work_for(row);
  Json result{
      {"problem", to_text(problem)}, {"kernel", candidates[0].name()}, {"device", device_->name()}, {"status", "ok"}};
  add_trials(result, run_trials(*device_, *device_->make_queue(), problem, candidates, observer_));
  return result;
}

Json JobRunner::tune(const Row& row) const {
  const Tuned tuned = ws::tune(*device_, request(row.problem), settings_.effort, observer_);
  Json result{{"kernel", tuned.kernel}, {"device", device_->name()}, {"status", "ok"}, {"us", tuned.us}};
  add_trials(result, tuned.trials);
  if (tuned.store_error && job_ == Job::bench) warn(*tuned.store_error);
  if (tuned.store_error && job_ == Job::tune) result.update({{"status", "error"}, {"message", *tuned.store_error}});
  return result;
}

Json JobRunner::bench(const Row& row) const {
  const Problem& problem = row.problem;
  Json result = settings_.no_tune ? Json{{"kernel", ""}, {"device", device_->name()}, {"status", "ok"}} : tune(row);
  Request chosen = request(problem);
  if (!settings_.no_tune) chosen.pin = Pin(result["kernel"].get<std::string>());
  const Candidate candidate = settings_.no_tune ? choose(chosen).candidate : propose(chosen).candidates.front();
  result["kernel"] = candidate.name();
  result.erase("us");

  const std::unique_ptr<Queue> queue = device_->make_queue();
  const std::vector<Trial> trials = run_trials(*device_, *queue, problem, {&candidate, 1}, observer_);
  if (!trials[0].executable) add_trials(result, trials);
  if (!trials[0].executable || candidate.recipe().passes.empty()) return result;
  const Executable& executable = *trials[0].executable;

  observer_.progress("trying cuBLAS and cuDNN", 0, 1);
  // If they fault or hang, the row is run again in a new process, without them.
  const std::optional<std::string> peer_fault = observer_.known_fault(kPeersName);
  if (peer_fault) warn(fmt::format("{} are left out of {}: {}", kPeersName, row.name, *peer_fault));
  const bool with_peers = !peer_fault && result["status"] == "ok";  // that second run would not see a failed search
  if (with_peers) observer_.running(kPeersName);
  const auto [peer, nchw_peer] = with_peers ? best_peers(*device_, *queue, problem) : Peers();
  observer_.progress("timing", 0, 1);
  const auto rotation = std::make_shared<const Rotation>(*device_, *queue, problem, executable.workspace_bytes());
  std::vector<Contender> contenders{contender_for("dependent", executable, rotation, queue->stream()),
                                    contender_for("serial", executable, rotation, queue->stream(), false)};
  if (peer) contenders.push_back(*peer);
  if (nchw_peer) contenders.push_back(*nchw_peer);
  const std::vector<Timing> timings = race(*queue, contenders, kBenchRounds);

  const double us = timings[0].us;
  result.update({{"us", us},
                 {"spread", timings[0].spread},
                 {"serial_us", timings[1].us},
                 {"tflops", 1e-6 * problem.flops() / us},
                 {"gbps", 1e-3 * bytes_moved(problem) / us},
                 {"roofline_us", device_->target().roofline_us(problem)},
                 {"workspace_bytes", executable.workspace_bytes()}});
  result.update(roofs_of(device_->target(), problem));
  static const Json installed = versions();
  result["versions"] = installed;
  if (peer) result.update({{"vendor", peer->name}, {"vendor_us", timings[2].us}, {"vendor_spread", timings[2].spread}});
  if (nchw_peer) result["vendor_nchw_us"] = timings[3].us;
  if (settings_.alone) result["alone_us"] = time_alone(*queue, contenders[0]).us;
  if (settings_.alone && peer) result["vendor_alone_us"] = time_alone(*queue, *peer).us;
  return result;
}

}  // namespace ws::cli
