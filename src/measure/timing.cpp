#include "measure/timing.hpp"

#include <algorithm>
#include <map>
#include <random>
#include <thread>

namespace ws {
namespace {

constexpr double kL2Multiples = 2.5;
constexpr int kMostSets = 48, kMostLaunches = 96;
constexpr double kRaceWindowUs = 2000;
constexpr std::chrono::milliseconds kRest{400};
constexpr double kNoise = 0.005;

/// A contender's graph: whole turns of its rotation, for about `window_us` if a call takes `single_us`.
class Replay {
 public:
  Replay(Queue& queue, const Contender& contender, double single_us, double window_us) {
    const int sets = contender.rotation->size(), least = window_us < kRaceWindowUs ? 2 : 3;
    launches_ = round_up(std::clamp(int(window_us / single_us), least, kMostLaunches), sets);
    graph_ = queue.record([&] {
      for (int i = 0; i < launches_; ++i) contender.call(contender.rotation->addresses(i));
    });
  }

  /// The untimed replay keeps the GPU busy while the timed one is submitted.
  void sample() {
    graph_->replay();
    const double us = graph_->timed_replay_us() / launches_;
    samples_.insert(std::upper_bound(samples_.begin(), samples_.end(), us), us);
  }

  void keep_busy(std::chrono::milliseconds duration) {
    const auto end = std::chrono::steady_clock::now() + duration;
    while (std::chrono::steady_clock::now() < end) graph_->replay(), graph_->timed_replay_us();
  }

  double least_us() const { return samples_.front(); }

  /// A late host can only lengthen a sample, so of two middle ones the shorter counts.
  Timing timing() const {
    const size_t last = samples_.size() - 1;
    const double median = samples_[last / 2];
    return {median, (samples_[last - last / 4] - samples_[last / 4]) / median};
  }

 private:
  std::unique_ptr<Graph> graph_;
  int launches_ = 0;
  std::vector<double> samples_;  ///< sorted
};

using Field = std::map<size_t, Replay>;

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

/// Gives each contender in the field so many more turns, and updates its timing.
void run_rounds(Field& field, int rounds, std::vector<Timing>& timings) {
  std::vector<Replay*> order;
  for (auto& entry : field) order.push_back(&entry.second);
  std::mt19937 random(std::random_device{}());
  for (int round = 0; round < rounds; ++round) {
    // The chip is power-limited, so each contender inherits the clock that the last one left.
    std::shuffle(order.begin(), order.end(), random);
    for (Replay* replay : order) replay->sample();
  }
  for (const auto& [index, replay] : field) timings[index] = replay.timing();
}

size_t fastest_of(const Field& field, const std::vector<Timing>& timings) {
  return std::min_element(field.begin(), field.end(),
                          [&](const auto& a, const auto& b) { return timings[a.first].us < timings[b.first].us; })
      ->first;
}

}  // namespace

Rotation::Rotation(Device& device, Queue& queue, const Problem& problem, size_t workspace_bytes)
    : workspace_(device, workspace_bytes), arithmetic_us_(device.target().arithmetic_us(problem)) {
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
  Field field;
  for (size_t i = 0; i < contenders.size(); ++i)
    field.try_emplace(i, queue, contenders[i], timings[i].us, kRaceWindowUs);
  run_rounds(field, rounds, timings);
  return timings;
}

Timing time_alone(Queue& queue, const Contender& contender) {
  queue.wait();
  std::this_thread::sleep_for(kRest);
  return race(queue, {&contender, 1}, 7)[0];
}

Tournament tournament(Queue& queue, std::span<const Contender> contenders) {
  constexpr double kHopelessRatio = 1.5, kLaunchUs = 10, kHeavyUs = 20;
  constexpr std::chrono::milliseconds kSettling{80};
  struct Heat {
    int rounds;
    double margin;
  };
  constexpr std::array<Heat, 4> kHeats{{{2, 1.1}, {3, 1.03}, {2, 1.015}, {4, 1}}};

  std::vector<Timing> timings = single_launches(queue, contenders);
  const double single_us = std::ranges::min(timings, {}, &Timing::us).us;
  const bool draws_power = single_us > kHeavyUs && contenders[0].rotation->arithmetic_us() > 0.55 * single_us;
  Field field;
  // All make as many calls, so that a replay's own cost adds the same to each.
  for (size_t i = 0; i < contenders.size(); ++i)
    if (timings[i].us <= kHopelessRatio * single_us + kLaunchUs)
      field.try_emplace(i, queue, contenders[i], single_us, draws_power ? 700 : 350);
  // Under heavy work the clock drops after some tens of milliseconds. A heat across that moment would rank its
  // contenders by when they ran.
  if (draws_power) field.at(fastest_of(field, timings)).keep_busy(kSettling);

  double best_us = 0;
  for (const Heat& heat : kHeats) {
    run_rounds(field, heat.rounds, timings);
    best_us = timings[fastest_of(field, timings)].us;
    std::erase_if(field, [&](const auto& entry) { return entry.second.least_us() > (heat.margin + kNoise) * best_us; });
    if (field.size() == 1) break;
  }
  std::erase_if(field, [&](const auto& entry) { return timings[entry.first].us > (1 + kNoise) * best_us; });
  return {timings, field.begin()->first};
}

}  // namespace ws
