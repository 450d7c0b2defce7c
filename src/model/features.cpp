#include "model/features.hpp"

#include <cmath>

#include "core/operands.hpp"
#include "core/types.hpp"
#include "families/product.hpp"
#include "families/views.hpp"

namespace ws {
namespace {

float log_of(double value) { return float(std::log2(std::max(value, 1e-3))); }

}  // namespace

Words feature_names() {
  static const auto names = split_words(
      // Of the problem.
      "op kind dtype out_bytes log_m log_n log_k log_batch log_taps log_step alignment plain_layout epilogue_cost "
      "epilogue_tensors "
      "log_roofline_us log_memory_over_arithmetic log_bytes_over_l2 "
      // Of the candidate.
      "family load log_tile_m log_tile_n log_tile_k_bytes warps teams cluster_m cluster_n stages staging resident "
      "log_split "
      "passes phases vector pixels sharers log_waves last_wave tile_fill log_steps log_estimate_us "
      "log_estimate_over_roofline");
  return names;
}

Features::Features(const Problem& p, const Target& target)
    : target_(target), element_(bytes_of(p.dtype)), roofline_us_(target.roofline_us(p)) {
  if (p.is_pool()) {
    m_ = double(p.n) * double(p.outputs(0)) * double(p.outputs(1)) * double(p.outputs(2)), n_ = double(p.c),
    k_ = double(p.terms());
  } else {
    const Product product = lower_to_product(p);
    m_ = double(product.m), n_ = double(product.n), k_ = double(product.k), batch_ = double(product.batch);
  }
  double taps = 1, step = 1, epilogue_cost = 0, tensors = 0;
  for (const Axis& axis : p.axes) taps *= double(axis.window), step *= double(axis.stride) / double(axis.upsample);
  for (const EpilogueStep& each : p.epilogue) epilogue_cost += info(each.step).cost;
  Alignment alignment(p.align);
  for (const Operand& operand : needed_operands(p)) {
    if (operand.shape.size() > 1) alignment.add(operand.strides[operand.shape.size() - 2] * bytes_of(operand.type));
    tensors += operand.slot > kOut && operand.shape.size() > 1;
  }
  const bool plain = p.op == Op::gemm ? !p.a_transposed && p.b_transposed : p.channels_last;
  of_problem_ = {float(p.op),
                 float(p.kind),
                 float(p.dtype),
                 float(bytes_of(p.out)),
                 log_of(m_),
                 log_of(n_),
                 log_of(k_),
                 log_of(batch_),
                 log_of(taps),
                 log_of(step),
                 float(alignment.elements(1)),
                 float(plain),
                 float(epilogue_cost),
                 float(tensors),
                 log_of(roofline_us_),
                 log_of(target.memory_us(p) / std::max(target.arithmetic_us(p), 1e-9)),
                 log_of(bytes_moved(p) / double(target.l2_bytes))};
}

std::vector<float> Features::of(const Candidate& candidate, const Pin& kernel) const {
  const auto field = [&](const char* name, size_t index = 0) { return float(kernel.get(name, 1, index)); };
  const double tile_m = field("tile"), tile_n = field("tile", 1), tile_k = field("tile", 2);
  const double down = std::ceil(m_ / tile_m), across = std::ceil(n_ / tile_n),
               steps = std::max(std::ceil(k_ / tile_k), 1.0);
  const double waves = std::max(batch_ * down * across * field("split"), 1.0) / target_.multiprocessors;
  // Stored models count families in this order.
  static const auto families = split_words("hopper mma simt direct groups stem");
  std::vector<float> values = of_problem_;
  values.insert(values.end(), {float(std::find(families.begin(), families.end(), kernel.family()) - families.begin()),
                               float(kernel.get("load", -1)),
                               log_of(tile_m),
                               log_of(tile_n),
                               log_of(tile_k * element_),
                               field("warps") * field("warps", 1) * field("warps", 2),
                               field("teams"),
                               field("cluster"),
                               field("cluster", 1),
                               field("stages"),
                               field("staging"),
                               field("resident"),
                               log_of(field("split")),
                               float(kernel.get("passes", 0)),
                               field("phases"),
                               field("alignment"),
                               field("pixels"),
                               field("sharers"),
                               log_of(waves),
                               float(waves / std::ceil(waves)),
                               float(m_ * n_ * k_ / std::max(down * across * steps * tile_m * tile_n * tile_k, 1.0)),
                               log_of(steps / field("split")),
                               log_of(candidate.cost_us),
                               log_of(candidate.cost_us / std::max(roofline_us_, 1e-3))});
  return values;
}

}  // namespace ws
