// Every family and rewrite. Each is defined in a file of its own, and only the search uses it. None is ever destroyed,
// since other threads may still plan while the process exits.
#pragma once
#include "plan/strategy.hpp"

namespace ws {

const KernelFamily& hopper_family();
const KernelFamily& mma_family();
const KernelFamily& groups_family();
const KernelFamily& groups_wgrad_family();
const KernelFamily& groups_tma_family();
const KernelFamily& stem_family();
const KernelFamily& dots_family();
const KernelFamily& depthwise_family();
const KernelFamily& planes_family();
const KernelFamily& pool_family();
const KernelFamily& pool_gradient_family();
const KernelFamily& pixel_norm_family();
const KernelFamily& group_norm_family();
const KernelFamily& image_norm_family();
const KernelFamily& simt_family();

const Strategy& prologue_rewrite();
const Strategy& moments_rewrite();
const Strategy& transpose_rewrite();
const Strategy& winograd_rewrite();
const Strategy& bands_rewrite();
const Strategy& unfold_rewrite();
const Strategy& subpixel_rewrite();
const Strategy& col2im_rewrite();
const Strategy& phases_rewrite();

/// For a rewrite above Winograd's: adds those of its candidates that are worth timing beside the others.
void offer_winograd(const Request& request, const Planner& planner, Proposal& others);

}  // namespace ws
