#pragma once
#include <map>
#include <optional>

#include "device/executable.hpp"
#include "measure/statistics.hpp"

namespace ws {

/// Judges kernels for one problem, on integer-valued and on random data of its own.
class Checker {
 public:
  enum class By { size, cpu, kernel };  ///< which reference

  Checker(Device& device, Queue& queue, const Problem& problem, By by = By::size);
  /// The kernels that one needs on a GPU.
  static std::vector<KernelSource> sources(const Problem& problem);

  /// What is wrong with the executable's results, or nothing.
  std::optional<std::string> check(const Executable& executable) const;

 private:
  struct Case {
    Data data;
    OperandSet inputs;
    mutable std::map<double, Edges> edges;  ///< by rounding variance, each made when it is first needed
  };

  Statistician statistician(const Case& test) const;
  /// For a problem with a prologue: the reference of the convolution, on the result of the norm's.
  Edges composed_reference(const Case& test, double rounding_variance) const;
  const Edges& edges_for(const Case& test, double rounding_variance) const;
  std::string describe(Data data, const Edges& edges, const Operand& operand, DataKernels::Mismatches found) const;

  Problem problem_;
  bool on_host_;
  Device& device_;
  Queue& queue_;
  DataKernels kernels_;
  OperandSet outputs_;
  std::vector<Case> cases_;
};

}  // namespace ws
