// What the learned model sees of a problem and a candidate.
#pragma once
#include "families/family.hpp"

namespace ws {

/// A stored model lists those that it reads, so a name's meaning must never change. Add new ones instead.
Words feature_names();

/// Most are shares or counts that the GPU's size is already divided out of, so a model carries over between cards.
class Features {
 public:
  Features(const Problem& problem, const Target& target);

  std::vector<float> of(const Candidate& candidate, const Pin& kernel) const;

 private:
  const Target& target_;
  double m_ = 0, n_ = 0, k_ = 0, batch_ = 1, element_ = 0, roofline_us_ = 0;
  std::vector<float> of_problem_;
};

}  // namespace ws
