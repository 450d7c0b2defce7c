// What the references need of norms and moments: statistics in f64, from loops on the host or from a simple kernel.
#pragma once
#include <functional>

#include "abi/measure.hpp"
#include "measure/reference.hpp"

namespace ws {

/// Those of a norm's statistics.
expected::NormRules norm_rules_for(const Problem& problem);
KernelSource statistics_source();
measure::Tensor tensor_of(const OperandSet& set, const Operand& operand);

class Statistician {
 public:
  /// Without a device, it works on the host.
  Statistician(Device* device, Queue& queue, const Problem& problem, const OperandSet& inputs)
      : device_(device), queue_(queue), problem_(problem), inputs_(inputs) {}

  /// For each set of elements that share a norm, in order.
  std::vector<expected::SetStatistics> of_sets() const;

  /// The references leave out the edges of these outputs. The moments may be of a result as a kernel rounded it.
  void expect_moments(const OperandSet& outputs, const Edges& edges) const;
  void expect_affine_gradients(const Edges& edges) const;

 private:
  using List = std::vector<expected::Statistics>;

  /// Terms, whose addresses are those of these operands.
  struct Source {
    measure::Terms terms;
    std::vector<Region> regions;
  };

  Source norm_source() const;
  List find(Source source, measure::Quantity quantity, const List& of_x = {}) const;
  List on_host(Source source, const List& of_x) const;
  List by_kernel(Source source, const List& of_x) const;
  void upload(const Edges& edges, Slot slot, const std::function<expected::Bounded(size_t)>& value) const;

  Device* device_;
  Queue& queue_;
  const Problem& problem_;
  const OperandSet& inputs_;
};

}  // namespace ws
