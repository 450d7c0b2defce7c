// cuBLAS and cuDNN, to be timed beside warpsmith. They are opened at run time, and either may be missing.
#pragma once
#include <optional>

#include "measure/timing.hpp"

namespace ws {

/// The one tensor that a peer problem's epilogue may add.
constexpr Slot kPeerResidual = kFirstFused;

constexpr size_t kPeerWorkspaceBytes = 1UL << 30;

/// What a peer is asked to do in place of `problem`. Its epilogue, upsampling and a convolution's strides are free;
/// only a tensor that a product must read stays, as a plain residual. Narrow weights have the activations' type.
Problem peer_problem(const Problem& problem);

/// Every way in which a library offers to run a peer problem, with rotations still to be set. These throw Error if
/// the library is missing.
std::vector<Contender> cublas_contenders(const Problem& problem, Stream stream);
std::vector<Contender> cudnn_contenders(Device& device, const Problem& problem, Stream stream);

/// These too.
std::string cublas_version();
std::string cudnn_version();
/// From the form that both libraries give: 91900 is 9.19.0.
std::string dotted_version(size_t number);

struct Peers {
  std::optional<Contender> fastest;  ///< in either layout
  std::optional<Contender> in_nchw;  ///< for a problem in that layout, the fastest that keeps to it
};

/// What an Observer hears is running, while peers are.
constexpr const char* kPeersName = "cuBLAS and cuDNN";

/// Warns of a library that is missing, and leaves out all if their buffers do not fit. Throws only DeviceFault.
Peers best_peers(Device& device, Queue& queue, const Problem& problem);

}  // namespace ws
