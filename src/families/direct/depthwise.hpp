// What the kernels of depthwise convolution share: a thread takes a run of pixels and a vector of channels.
#pragma once
#include "abi/depthwise.hpp"
#include "families/family.hpp"
#include "families/product.hpp"
#include "families/spelling.hpp"

namespace ws::depthwise {

/// The vectors of channels that a block takes: no more than `most` if that can be.
i64 lanes_for(i64 vectors, i64 most);

/// The parts of one row of the window, and of them all.
i64 parts_of(const Product& product, const Config& config);
i64 rows_of(const Product& product, const Config& config);

/// `registers_of` is asked only about a run of a modest size.
Refusal refuse_run(const Product& product, const Config& config, i64 (*registers_of)(const Config&));

KernelText text_of(const Config& config, std::string_view file, std::string_view kernel, int threads);

/// Adds the candidates of one size of run, whose result it is yet to set, or says why there are none.
using Offer = std::function<Refusal(Config config, const std::string& name, Proposal& proposal)>;
Proposal propose_runs(const Request& request, const Product& product, int most_channels, const Offer& offer);

Proposal propose_wgrad(const Request& request);

}  // namespace ws::depthwise
