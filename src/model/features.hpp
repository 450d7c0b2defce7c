// What the learned model sees of a problem and a candidate.
#pragma once
#include "lowering/implicit_gemm.hpp"

namespace ws {

/// A stored model lists those that it reads, so a name's meaning must never change. Add new ones instead.
Words feature_names();

/// Some features each mark a kind of kernel. Whether a model that reads these `features` has one for each of this
/// kernel's kinds, and so was trained beside such kernels.
bool has_kinds_of(Words features, const Problem& problem, const Pin& kernel);

/// Most are shares or counts that the GPU's size is already divided out of, so a model carries over between cards.
class Features {
 public:
  /// What the features of a problem are worked out from.
  struct Basis {
    const Problem& problem;
    const Target& target;
    double best_us;  ///< the least analytic cost of any candidate
    ImplicitGemm product;
    double element = 0, roofline_us = 0, bytes = 0;
    std::array<double, 3> operand_bytes{}, pitch_alignments{};  ///< of the two inputs, and the result
    double alignment = 0, epilogue_cost = 0, epilogue_tensors = 0;
  };

  Features(const Problem& problem, const Target& target, double best_us);

  std::vector<float> of(const Candidate& candidate) const;

 private:
  Basis basis_;
  std::vector<float> of_problem_;
};

}  // namespace ws
