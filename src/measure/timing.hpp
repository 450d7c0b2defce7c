// Side-by-side timing: graph replays over rotating buffers, contenders in shuffled order, medians.
#pragma once
#include "device/executable.hpp"
#include "measure/operand_set.hpp"

namespace ws {

struct Timing {
  double us = 0;      ///< the median time of a call
  double spread = 0;  ///< the interquartile range, relative to it
};

/// Enough sets of random operands that none is still in L2 when its turn comes again, and a workspace.
class Rotation {
 public:
  Rotation(Device& device, Queue& queue, const Problem& problem, size_t workspace_bytes);

  int size() const { return int(sets_.size()); }
  size_t workspace_bytes() const { return workspace_.bytes(); }
  Addresses addresses(int turn) const;
  /// The least time that the arithmetic of a call takes.
  double arithmetic_us() const { return arithmetic_us_; }

 private:
  std::vector<OperandSet> sets_;
  Buffer workspace_;
  double arithmetic_us_;
};

/// One call, on the queue's stream.
struct Contender {
  std::string name;
  std::shared_ptr<const Rotation> rotation;
  std::function<void(const Addresses&)> call;
};

Contender contender_for(std::string name, const Executable& executable, std::shared_ptr<const Rotation> rotation,
                        Stream stream, bool dependent = true);

std::vector<Timing> race(Queue& queue, std::span<const Contender> contenders, int rounds);

/// One contender by itself, after a pause. A rested chip holds its top clock for some tens of milliseconds, so large
/// problems run faster like this than they can for long.
Timing time_alone(Queue& queue, const Contender& contender);

struct Tournament {
  std::vector<Timing> timings;  ///< the slower a contender, the rougher its time
  size_t winner = 0;
};

/// Drops the slow after one launch, and more after each heat, so it spends its time on the closest. Among those within
/// noise of the best, the first wins.
Tournament tournament(Queue& queue, std::span<const Contender> contenders);

}  // namespace ws
