// What the kernels of depthwise convolution share: a thread takes a run of pixels and a vector of channels.
#pragma once
#include "abi/depthwise.hpp"
#include "lowering/implicit_gemm.hpp"
#include "lowering/windows.hpp"
#include "plan/family.hpp"
#include "plan/spelling.hpp"

namespace ws::depthwise {

struct Option {
  Config config;
  int alignment = 1;
  int slices = 0;  ///< only a filter's gradient has any
  Estimate estimate;
};

/// A gradient with several filters to a channel would sum over them.
bool is_depthwise(const Conv& conv);

/// The vectors of channels that a block takes: no more than `most` if that can be.
i64 lanes_for(i64 vectors, i64 most);

/// Whether the image's neighbours in memory are pixels, as in NCHW. Neighbouring threads should then take those.
bool is_planar(const ImplicitGemm& gemm);
/// The most neighbouring results whose inputs a thread can load in one access.
int readable_vector(const ImplicitGemm& gemm);

/// The parts of one row of the window, and of them all.
i64 parts_of(const ImplicitGemm& gemm, const Config& config);
i64 rows_of(const ImplicitGemm& gemm, const Config& config);

template <class Arguments>
void bind_runs(PassBuilder<Arguments>& pass, const ImplicitGemm& gemm, const Config& config) {
  RunWindows& windows = pass.arguments.windows;
  bind_windows(pass, windows, gemm, 1, config.pixels);
  windows.parts = Divisor::of(parts_of(gemm, config)), windows.filters = Divisor::of(gemm.n / gemm.groups);
  windows.group_stride /= windows.filters.value;  // each filter counts as a group
}

/// `registers_of` is asked only about a run of a modest size.
Refusal refuse_run(const ImplicitGemm& gemm, const Config& config, i64 (*registers_of)(const Config&));

KernelText text_of(const Config& config, std::string_view file, std::string_view kernel, int threads);

/// Adds the options of one size of run, whose result it is yet to set, or says why there are none.
using TryRun = std::function<Refusal(Option run, std::vector<Option>& options)>;
Found<Option> search_runs(const Request& request, const ImplicitGemm& gemm, int most_channels, const TryRun& try_run);

Found<Option> search_wgrad(const Request& request);
void emit_wgrad(const Request& request, const Option& option, RecipeBuilder& builder);

}  // namespace ws::depthwise
