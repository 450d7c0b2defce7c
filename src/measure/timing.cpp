#include "measure/timing.hpp"

#include <algorithm>
#include <numeric>
#include <random>
#include <thread>

namespace ws {
namespace {

constexpr double kL2Multiples = 2.5;
constexpr int kMostSets = 48, kMostLaunches = 96;
constexpr double kRaceWindowUs = 2000, kScreenWindowUs = 500;
constexpr size_t kFinalists = 5;
constexpr std::chrono::milliseconds kRest{400};
constexpr double kNoise = 0.005;

/// A contender's graph: whole turns of its rotation, for about `window_us`.
class Replay {
 public:
  Replay(Queue& queue, const Contender& contender, double single_us, double window_us) {
    const int sets = contender.rotation->size();
    launches_ = round_up(std::clamp(int(window_us / single_us), 3, kMostLaunches), sets);
    graph_ = queue.record([&] {
      for (int i = 0; i < launches_; ++i) contender.call(contender.rotation->addresses(i));
    });
  }

  /// The untimed replay keeps the GPU busy while the timed one is submitted.
  void sample() {
    graph_->replay();
    samples_.push_back(graph_->timed_replay_us() / launches_);
  }

  Timing timing() {
    std::sort(samples_.begin(), samples_.end());
    const size_t last = samples_.size() - 1;
    const double median = (samples_[last / 2] + samples_[(last + 1) / 2]) / 2;
    return {median, (samples_[last - last / 4] - samples_[last / 4]) / median};
  }

 private:
  std::unique_ptr<Graph> graph_;
  int launches_ = 0;
  std::vector<double> samples_;
};

/// A rough time for each, after a call outside any graph in which a library may set itself up.
std::vector<Timing> single_launches(Queue& queue, std::span<const Contender> contenders) {
  std::vector<Timing> timings;
  for (const Contender& contender : contenders) {
    const auto call = [&] { contender.call(contender.rotation->addresses(0)); };
    const std::unique_ptr<Graph> graph = (call(), queue.record(call));
    timings.push_back({graph->timed_replay_us()});
    // The host may have been late in submitting, which matters only to a short launch.
    if (timings.back().us < kRaceWindowUs) timings.back().us = std::min(timings.back().us, graph->timed_replay_us());
  }
  return timings;
}

/// Replaces the timings of the contenders in `field`.
void run_heat(Queue& queue, std::span<const Contender> contenders, const std::vector<size_t>& field,
              std::vector<Timing>& timings, int rounds, double window_us) {
  std::vector<Replay> replays;
  replays.reserve(field.size());
  for (const size_t i : field) replays.emplace_back(queue, contenders[i], timings[i].us, window_us);
  std::vector<size_t> order(field.size());
  std::iota(order.begin(), order.end(), 0);
  std::mt19937 random(std::random_device{}());
  for (int round = 0; round < rounds; ++round) {
    // The chip is power-limited, so each contender inherits the clock that the last one left.
    std::shuffle(order.begin(), order.end(), random);
    for (const size_t i : order) replays[i].sample();
  }
  for (size_t i = 0; i < field.size(); ++i) timings[field[i]] = replays[i].timing();
}

/// Under heavy work the clock drops after some tens of milliseconds. A short heat across that moment would rank its
/// contenders by when they ran.
void settle_clock(Queue& queue, const Contender& contender, double single_us) {
  constexpr double kHeavyUs = 20, kSettleUs = 150e3;
  if (single_us < kHeavyUs) return;
  Replay replay(queue, contender, single_us, kRaceWindowUs);
  const auto start = std::chrono::steady_clock::now();
  while (std::chrono::steady_clock::now() - start < std::chrono::duration<double, std::micro>(kSettleUs))
    replay.sample();
}

std::vector<size_t> everyone(size_t count) {
  std::vector<size_t> field(count);
  std::iota(field.begin(), field.end(), 0);
  return field;
}

/// Keeps at most `count`, fastest first, of those within `ratio` of the fastest plus `slack_us`.
void narrow(std::vector<size_t>& field, const std::vector<Timing>& timings, size_t count, double ratio,
            double slack_us) {
  std::sort(field.begin(), field.end(), [&](size_t a, size_t b) { return timings[a].us < timings[b].us; });
  const double limit = timings[field[0]].us * ratio + slack_us;
  field.resize(std::min(field.size(), count));
  std::erase_if(field, [&](size_t i) { return timings[i].us > limit; });
}

}  // namespace

Rotation::Rotation(Device& device, Queue& queue, const Problem& problem, size_t workspace_bytes)
    : workspace_(device, workspace_bytes) {
  const double sets = kL2Multiples * double(device.target().l2_bytes) / std::max(bytes_moved(problem), 1.0);
  const DataKernels kernels(device, queue);
  while (size() < std::min<double>(sets, kMostSets)) {
    const OperandSet& set = sets_.emplace_back(device, queue, needed_operands(problem), problem.align);
    kernels.fill(set, problem, Data::normal, size());
    // A peer may add to its output in place.
    for (const Operand& output : outputs_of(problem)) queue.set(set.addresses()[output.slot], 0, output.span_bytes());
  }
  queue.wait();
}

Addresses Rotation::addresses(int turn) const {
  Addresses addresses = sets_[turn % size()].addresses();
  addresses[kWorkspace] = workspace_.address();
  return addresses;
}

Contender contender_for(std::string name, const Executable& executable, std::shared_ptr<const Rotation> rotation,
                        Stream stream, bool dependent) {
  return {std::move(name), std::move(rotation), [&executable, stream, dependent](const Addresses& addresses) {
            executable.run(addresses, stream, dependent);
          }};
}

std::vector<Timing> race(Queue& queue, std::span<const Contender> contenders, int rounds) {
  std::vector<Timing> timings = single_launches(queue, contenders);
  run_heat(queue, contenders, everyone(contenders.size()), timings, rounds, kRaceWindowUs);
  return timings;
}

Timing time_alone(Queue& queue, const Contender& contender) {
  queue.wait();
  std::this_thread::sleep_for(kRest);
  return race(queue, {&contender, 1}, 7)[0];
}

Tournament tournament(Queue& queue, std::span<const Contender> contenders) {
  std::vector<Timing> timings = single_launches(queue, contenders);
  std::vector<size_t> field = everyone(contenders.size());
  narrow(field, timings, field.size(), 1.5, 10);
  settle_clock(queue, contenders[field[0]], timings[field[0]].us);
  if (field.size() > kFinalists) {
    run_heat(queue, contenders, field, timings, 3, kScreenWindowUs);
    narrow(field, timings, kFinalists, 1.1, 0);
  }
  run_heat(queue, contenders, field, timings, 9, kRaceWindowUs);
  narrow(field, timings, field.size(), 1 + kNoise, 0);
  return {timings, *std::min_element(field.begin(), field.end())};
}

}  // namespace ws
