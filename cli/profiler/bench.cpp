#include "bench.hpp"

#include <cmath>
#include <thread>

#include "measure/peers/peers.hpp"

namespace ws::cli::profiler {
namespace {

Distribution usual_distribution(Type type) {
  const float reach = is_fp8(type) ? 1 : type == Type::f16 || type == Type::s8 ? 3 : 4;
  return {measure::Values::integers, type == Type::u8 ? 0 : -reach, reach};
}

}  // namespace

bool within_epsilon(double a, double b, const Options& options) {
  const double sum = std::abs(a) + std::abs(b);
  const bool tiny = a == 0 || b == 0 || sum < options.nonzero_floor;
  return a == b || std::abs(a - b) < options.epsilon * (tiny ? options.nonzero_floor : sum);
}

Bench::Bench(Device& device, const Case& problem_case, const Options& options, Observer& observer)
    : device_(device),
      problem_(problem_case.problem.value()),
      options_(options),
      observer_(observer),
      bytes_(problem_case.bytes),
      distribution_(options.distribution.value_or(usual_distribution(problem_.dtype))),
      queue_(device.make_queue()),
      kernels_(device, *queue_),
      out_(outputs_of(problem_)[0]) {
  fill(sets_.emplace_back(device, *queue_, needed_operands(problem_), problem_.align), options.seed);
}

void Bench::fill(const OperandSet& set, u64 seed) const {
  for (const Operand& operand : inputs_of(problem_)) kernels_.fill(set, operand, distribution_, seed++);
}

/// The peers compute a plain sum, to which they can add one tensor.
std::vector<Edges> Bench::peer_results(Verifier verifier) {
  constexpr size_t kMostAlgorithms = 3;  // one may be a transform that rounds too much for the test
  const bool fits = (verifier == Verifier::cublas) == (problem_.gemm() != nullptr) && problem_.alpha == 1 &&
                    (problem_.beta == 0 || (problem_.beta == 1 && problem_.kind() != Kind::wgrad));
  if (!fits || device_.is_emulator()) return {};
  std::vector<Edges> results;
  try {
    // If it faults or hangs, the problem is run again in a new process, without it.
    if (const auto fault = observer_.known_fault(kPeersName)) throw Error(*fault);
    observer_.running(kPeersName);
    const Problem peer = peer_problem(problem_);
    const std::vector<Contender> contenders = verifier == Verifier::cublas
                                                  ? cublas_contenders(peer, queue_->stream())
                                                  : cudnn_contenders(device_, peer, queue_->stream());
    const Buffer workspace(device_, contenders.empty() ? 0 : kPeerWorkspaceBytes);
    for (const Contender& contender : std::span(contenders).first(std::min(contenders.size(), kMostAlgorithms))) {
      Edges edges(device_, *queue_, problem_);
      Addresses addresses = sets_[0].addresses();
      addresses[kOut] = edges.low.addresses()[kOut], addresses[kPeerResidual] = addresses[kC],
      addresses[kWorkspace] = workspace.address();
      // It may add to its output in place.
      if (problem_.beta != 0) queue_->upload(addresses[kOut], queue_->download(addresses[kC], out_.span_bytes()));
      contender.call(addresses);
      queue_->wait();
      edges.high = edges.low;
      results.push_back(edges);
    }
  } catch (const DeviceFault&) {
    throw;
  } catch (const Error& error) {
    warn(fmt::format("{} is left out: {}", kVerifierLabels[size_t(verifier)], error.what()));
  }
  observer_.running("");
  return results;
}

const std::vector<Edges>& Bench::expected_by(Verifier verifier) {
  if (expected_.contains(verifier)) return expected_[verifier];
  if (verifier == Verifier::cublas || verifier == Verifier::cudnn) return expected_[verifier] = peer_results(verifier);
  const Data data =
      distribution_.values == measure::Values::integers || distribution_.grain >= 1 ? Data::integers : Data::normal;
  return expected_[verifier] = {(verifier == Verifier::host ? cpu_reference : kernel_reference)(
             device_, *queue_, problem_, rules_for(problem_, data), sets_[0])};
}

bool Bench::is_close(const Edges& edges) const {
  const DataKernels::Mismatches mismatches = kernels_.compare(out_, sets_[0], edges.low, edges.high);
  if (mismatches.count == 0) return true;
  const auto download = [&](const OperandSet& set) {
    return queue_->download(set.addresses()[kOut], out_.span_bytes());
  };
  const std::string got = download(sets_[0]), low = download(edges.low), high = download(edges.high);
  const auto bits = [&](const std::string& bytes, i64 i) {
    u64 value = 0;
    std::memcpy(&value, &bytes[i * bytes_of(out_.type)], bytes_of(out_.type));
    return value;
  };
  i64 excused = 0;  // any other mismatch lies in a guard band
  for (i64 i = 0; i < out_.span(); ++i) {
    if (expected::acceptable(out_.type, bits(got, i), bits(low, i), bits(high, i))) continue;
    const double value = from_bits(out_.type, bits(got, i));
    excused += within_epsilon(value, from_bits(out_.type, bits(low, i)), options_) ||
               within_epsilon(value, from_bits(out_.type, bits(high, i)), options_);
  }
  return excused == mismatches.count;
}

void Bench::run(const Executable& executable) const {
  const Buffer workspace(device_, executable.workspace_bytes());
  Addresses addresses = sets_[0].addresses();
  addresses[kWorkspace] = workspace.address();
  queue_->set(addresses[kOut], expected::kPoison, out_.span_bytes());
  executable.run(addresses, queue_->stream());
  queue_->wait();
}

std::vector<std::pair<std::string, std::string>> Bench::verify() {
  std::vector<std::pair<std::string, std::string>> verdicts;
  for (const Verifier verifier : options_.verifiers) {
    const std::vector<Edges>& results = expected_by(verifier);
    const bool passed =
        std::any_of(results.begin(), results.end(), [&](const Edges& edges) { return is_close(edges); });
    verdicts.emplace_back(kVerifierLabels[size_t(verifier)], results.empty() ? "Not run"
                                                             : passed        ? "Passed"
                                                                             : "Incorrect");
  }
  return verdicts;
}

double Bench::runtime_ms(const Executable& executable, bool dependent) {
  constexpr i64 kMostSets = 4096, kMostIterations = 1'000'000, kTrialLaunches = 5;
  const i64 l2 = options_.l2_bytes > 0 ? options_.l2_bytes : device_.target().l2_bytes;
  const i64 wanted = options_.workspace_count > 0 ? options_.workspace_count
                     : bytes_ < 3 * l2            ? 1 + 3 * l2 / std::max(bytes_, 1L)
                                                  : 1;
  // Sets that no launch reaches would change nothing.
  const i64 sets =
      std::min({wanted, kMostSets, options_.iterations > 0 ? i64(options_.warmup) + options_.iterations : kMostSets});
  while (i64(sets_.size()) < sets) {
    const u64 seed = options_.seed + sets_.size() * inputs_of(problem_).size();
    fill(sets_.emplace_back(device_, *queue_, needed_operands(problem_), problem_.align), seed);
  }
  const Buffer workspace(device_, executable.workspace_bytes());
  size_t turn = 0;
  const auto launch = [&](i64 count) {
    for (i64 i = 0; i < count; ++i) {
      Addresses addresses = sets_[turn++ % sets_.size()].addresses();
      addresses[kWorkspace] = workspace.address();
      executable.run(addresses, queue_->stream(), dependent);
    }
  };

  i64 count = options_.iterations;
  if (count == 0) {
    const double each_ms = 1e-3 * queue_->time_us([&] { launch(kTrialLaunches); }) / kTrialLaunches;
    count = std::max({i64(options_.min_iterations), 1L,
                      i64(std::min(std::ceil(options_.duration_ms / each_ms), double(kMostIterations)))});
  }
  turn = options_.warmup;
  const std::unique_ptr<Graph> graph = options_.graphs ? queue_->record([&] { launch(count); }) : nullptr;
  queue_->wait();
  std::this_thread::sleep_for(std::chrono::duration<double, std::milli>(options_.sleep_ms));
  turn = 0;
  launch(options_.warmup);
  return 1e-3 * (graph ? graph->timed_replay_us() : queue_->time_us([&] { launch(count); })) / double(count);
}

}  // namespace ws::cli::profiler
