// Random problems and configurations, drawn through RapidCheck so that a failing case shrinks.
#pragma once
#include "plan/search.hpp"

namespace ws::test {

/// With `for_hopper`, its types and strides mostly suit TMA; else they are anything that is valid.
Problem random_problem(bool for_hopper);
/// A convolution with few channels, in its image or in each group.
Problem random_narrow_problem(bool for_tma);
/// A GEMM that is quantised, grouped, both or neither, for hopper to swap.
Problem random_product_problem(bool for_hopper);
/// A convolution with a norm in front.
Problem random_problem_with_norm();
Problem random_winograd_problem();
Problem random_norm_problem();
Problem random_pool_gradient();

/// A legal configuration of `family`, with most fields drawn at random; nothing if the family declines the problem.
/// "winograd" counts as a family.
std::optional<Candidate> random_candidate(Request request, const std::string& family);

}  // namespace ws::test
