// The parts of the groups and groups_tma families: the rules for a configuration, its cost and its launch.
#pragma once
#include "abi/groups.hpp"
#include "families/norm/passes.hpp"
#include "lowering/implicit_gemm.hpp"
#include "plan/family.hpp"

namespace ws::groups {

/// A configuration, with the choices that are run-time arguments.
struct Option {
  Config config;
  int stages = 1, resident = 1;  ///< with TMA
  Estimate estimate;
};

/// How a configuration cuts up a product, and what it then keeps in shared memory.
struct Tiling {
  i64 patches, tiles_n;
  i64 patches_at_once, turns = 1;
  int stages = 1, stages_at = 0, filters_at = 0, barriers_at = 0, shared_bytes = 0;

  Tiling(const ImplicitGemm& gemm, const Option& option, const Target& target);
};

/// A patch is several rows high, so a batch of sequences is taken as the rows of one image.
ImplicitGemm with_images_as_rows(ImplicitGemm gemm);
/// Sets the fields that the window dictates.
Config window_config(const ImplicitGemm& gemm);
std::string spell_fields(const Config& c);

/// The rules on types, channels and windows, which the filter's gradient has too.
Refusal refuse_groups(const Request& request, i64 widest_group);
Refusal refuse_problem(const Request& request, bool tma);
Refusal refuse_gemm(const ImplicitGemm& gemm, bool tma);
Refusal refuse(const ImplicitGemm& gemm, const Option& option, const Request& request);

/// What a thread is held to. Left free, the compiler would fetch every row at once, and fewer blocks would fit.
int registers(const Config& c, const Target& target);
/// The blocks that a multiprocessor's registers have room for.
int register_room(const Config& c, const Target& target);

double estimate_us(const ImplicitGemm& gemm, const Config& c, const Tiling& tiling, const Target& target);

/// The parts of each image that the warps write, with moments=fused.
norm::Parts parts_of(const ImplicitGemm& gemm, const Option& option, const Request& request);

void emit_passes(const ImplicitGemm& gemm, const Option& option, const Request& request, RecipeBuilder& builder);

}  // namespace ws::groups
