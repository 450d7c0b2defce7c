// From arrays with PyTorch's shapes, which broadcast and may have any number of batch axes, to problems.
#pragma once
#include "arrays.hpp"

namespace warpsmith::python {

struct Lowered {
  Problem problem;
  std::vector<Pointers> offsets;  ///< for each launch, the bytes to add to each array's address
};

/// As torch.matmul. With `linear` the second array is a weight, [n, k].
Lowered lower_matmul(Arrays arrays, const Epilogue& epilogue, bool linear);

/// The same for a quantised or grouped product. Its f32 scales have their operand's axes, and its vectors broadcast.
Lowered lower_product(Arrays arrays, const Epilogue& epilogue, bool linear, ws::ScaleBlock a_block,
                      ws::ScaleBlock b_block);

/// Images may lack the batch axis.
Problem lower_conv(Arrays arrays, const Epilogue& epilogue, const Convolution& convolution);
Problem lower_pool(Arrays arrays, const Pooling& pooling, bool is_gradient);
/// x may be one vector of channels.
Problem lower_norm(Arrays arrays, const Epilogue& epilogue, const Normalisation& normalisation);

}  // namespace warpsmith::python
