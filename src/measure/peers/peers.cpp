#include "measure/peers/peers.hpp"

#include <cmath>

#include "support/error.hpp"

namespace ws {
namespace {

template <class Offer>
void collect(std::vector<Contender>& all, const Offer& offer) {
  try {
    for (Contender& contender : offer()) all.push_back(std::move(contender));
  } catch (const DeviceFault&) {
    throw;
  } catch (const Error& error) {
    warn(fmt::format("a peer is left out: {}", error.what()));
  }
}

/// A library may accept a plan and still refuse to run it, or to be captured. Some plans take seconds, so one that is
/// far behind `fastest_us` goes no further.
bool stays(Queue& queue, const Contender& contender, double& fastest_us) {
  constexpr double kHopelessRatio = 10, kHostDelayUs = 5000;
  try {
    const auto call = [&] { contender.call(contender.rotation->addresses(0)); };
    call();
    const double us = queue.time_us(call);
    if (us > kHopelessRatio * fastest_us + kHostDelayUs) throw failure("{:.0f} us is out of the race", us);
    queue.record(call);
    fastest_us = std::min(fastest_us, us);
    return true;
  } catch (const DeviceFault&) {
    throw;
  } catch (const Error& error) {
    log_line(fmt::format("{}: {}", contender.name, error.what()));
    return false;
  }
}

std::optional<Contender> fastest_of(Queue& queue, std::span<const Contender> all) {
  if (all.empty()) return std::nullopt;
  const Tournament result = tournament(queue, all);
  for (size_t i = 0; i < all.size(); ++i) log_line(fmt::format("{}: {:.2f} us", all[i].name, result.timings[i].us));
  return all[result.winner];
}

/// Null for a problem that has no images.
bool* channels_last_of(Problem& problem) {
  if (problem.window()) return &problem.window()->channels_last;
  return problem.norm() && problem.norm()->rank > 0 ? &problem.norm()->channels_last : nullptr;
}

Peers search_peers(Device& device, Queue& queue, const Problem& problem) {
  Problem peer = peer_problem(problem);
  bool* const channels_last = channels_last_of(peer);
  const bool is_nchw = channels_last != nullptr && !*channels_last;
  std::shared_ptr<const Rotation> rotation;
  std::vector<Contender> all;
  size_t in_own_layout = 0;
  double fastest_us = INFINITY;
  // Packed tensors take the same memory in either layout, and random values are as good in both.
  for (int layout = 0; layout < (channels_last != nullptr ? 2 : 1); ++layout) {
    if (layout > 0) *channels_last = !*channels_last;
    std::vector<Contender> offered;
    if (peer.multiplies()) collect(offered, [&] { return cublas_contenders(peer, queue.stream()); });
    if (!peer.gemm()) collect(offered, [&] { return cudnn_contenders(device, peer, queue.stream()); });
    for (Contender& contender : offered) {
      if (!rotation) rotation = std::make_shared<const Rotation>(device, queue, peer, kPeerWorkspaceBytes);
      contender.rotation = rotation;
      if (stays(queue, contender, fastest_us)) all.push_back(std::move(contender));
    }
    if (layout == 0) in_own_layout = all.size();
  }
  Peers peers{fastest_of(queue, all)};
  if (is_nchw) peers.in_nchw = fastest_of(queue, std::span(all).first(in_own_layout));
  return peers;
}

}  // namespace

std::string dotted_version(size_t number) {
  return fmt::format("{}.{}.{}", number / 10000, number / 100 % 100, number % 100);
}

Problem peer_problem(const Problem& problem) {
  Problem peer{problem.op, problem.dtype, problem.out};
  peer.align = problem.align;
  if (peer.multiplies() && peer.kind() != Kind::wgrad && (problem.beta != 0 || problem.chain().inputs() > 0))
    peer.epilogue = parse_epilogue("residual");
  if (SlidingWindow* window = peer.window())
    for (WindowAxis& axis : window->axes) axis.size *= std::exchange(axis.upsample, 1);
  if (!problem.gemm()) return peer;
  for (const auto& [name, own] : {std::pair{"a", "a"}, {"b", "b"}, {"d", "d"}, {"residual", "d"}})
    if (problem.strides.contains(own)) peer.strides[name] = problem.strides.at(own);
  Gemm& gemm = *peer.gemm();
  if (is_half(peer.dtype) && gemm.b_type) {
    gemm.b_type.reset();
    gemm.b_block = {};
    peer.strides.erase("b");
  }
  // cuBLASLt has layouts of its own for scales, whose rows start at multiples of 16 bytes.
  if (gemm.batch != 1 || gemm.is_grouped()) return peer;
  const auto lay_out = [&](const char* name, const ScaleBlock& block, i64 outer) {
    if (block.outer == 1) peer.strides[name] = {1, round_up(outer, 4L)};
    else if (block) peer.strides[name] = {round_up(ceil_div(gemm.k, block.k), 4L), 1};
  };
  lay_out("a_scale", gemm.a_block, gemm.m);
  lay_out("b_scale", gemm.b_block, gemm.n);
  return peer;
}

Peers best_peers(Device& device, Queue& queue, const Problem& problem) {
  try {
    return search_peers(device, queue, problem);
  } catch (const DeviceFault&) {
    throw;
  } catch (const Error& error) {
    warn(fmt::format("{} are left out: {}", kPeersName, error.what()));
    return {};
  }
}

}  // namespace ws
