#include "measure/peers/peers.hpp"

#include "core/error.hpp"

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

/// A library may accept a plan and still refuse to run it, or to be captured.
bool works(Queue& queue, const Contender& contender) {
  try {
    const auto call = [&] { contender.call(contender.rotation->addresses(0)); };
    call();
    queue.record(call);
    return true;
  } catch (const DeviceFault&) {
    throw;
  } catch (const Error& error) {
    log_line(fmt::format("{}: {}", contender.name, error.what()));
    return false;
  }
}

}  // namespace

std::string dotted_version(size_t number) {
  return fmt::format("{}.{}.{}", number / 10000, number / 100 % 100, number % 100);
}

Problem peer_problem(const Problem& problem) {
  Problem peer = problem;
  const Chain chain = problem.chain();
  peer.alpha = 1, peer.beta = 0;
  peer.epilogue.clear();
  if (peer.kind != Kind::wgrad && (problem.beta != 0 || chain.has(Step::residual) || chain.has(Step::gate)))
    peer.epilogue.push_back({Step::residual});
  for (Axis& axis : peer.axes) axis.size *= std::exchange(axis.upsample, 1);
  for (int slot = problem.op == Op::gemm ? kC : 0; slot < kSlots; ++slot) peer.strides[slot].clear();
  peer.strides[slot_of(Step::residual)] = peer.strides[kOut];
  return peer;
}

std::optional<Contender> best_peer(Device& device, Queue& queue, const Problem& problem) {
  Problem peer = peer_problem(problem);
  std::vector<Contender> all;
  // Packed tensors take the same memory in either layout, and random values are as good in both.
  for (int layout = 0; layout < (peer.op == Op::gemm ? 1 : 2); ++layout, peer.channels_last = !peer.channels_last) {
    if (!peer.is_pool()) collect(all, [&] { return cublas_contenders(peer, queue.stream()); });
    if (peer.op != Op::gemm) collect(all, [&] { return cudnn_contenders(device, peer, queue.stream()); });
  }
  if (all.empty()) return std::nullopt;
  const auto rotation = std::make_shared<const Rotation>(device, queue, peer, kPeerWorkspaceBytes);
  for (Contender& contender : all) contender.rotation = rotation;
  std::erase_if(all, [&](const Contender& contender) { return !works(queue, contender); });
  if (all.empty()) return std::nullopt;
  const Tournament result = tournament(queue, all);
  for (size_t i = 0; i < all.size(); ++i) log_line(fmt::format("{}: {:.2f} us", all[i].name, result.timings[i].us));
  return all[result.winner];
}

}  // namespace ws
