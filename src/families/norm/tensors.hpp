// A norm's tensors as its kernels see them: images, rows and channels.
#pragma once
#include <span>

#include "abi/norm.hpp"
#include "lowering/views.hpp"

namespace ws::norm {

struct Tensors {
  Form form;
  i64 images = 1, channels = 0;
  Coordinates rows;                          ///< only their extents
  std::vector<std::pair<Slot, View>> views;  ///< x comes first
  Measure measure = Measure::moments;        ///< if that is joint, dy comes second
  Scalars<double> scalars;
  double bytes = 0;  ///< that a pass over them moves

  i64 runs_across() const { return channels / form.channels_in_run(); }
  size_t measured() const { return measure == Measure::joint ? 2 : 1; }
  /// The other inputs that a thread loads with each run of x.
  int streamed_inputs() const;
};

/// The tensors that normalising reads and writes. With `as_one_image`, all images' pixels are the rows of one.
Tensors tensors_to_apply(const Request& request, bool as_one_image);
/// The same with each group of a group norm as one row, if its planes follow one another in every tensor.
std::optional<Tensors> groups_as_rows(const Request& request);
/// Those alone that a norm measures, and those that the epilogue's last step does.
Tensors inputs_to_measure(const Request& request, bool as_one_image);
Tensors result_to_measure(const Request& request);

AffineForm affine_form_of(const Problem& problem);

std::string spell(const Form& form);
std::string spell(const AffineForm& form);

/// The share of memory's speed that pieces of so many neighbouring bytes reach.
double piece_efficiency(i64 bytes);

template <class Arguments>
void bind_tensors(PassBuilder<Arguments>& pass, const Tensors& tensors) {
  auto& result = pass.arguments.result;
  result.rows = decomposition_of(tensors.rows);
  result.columns = int(tensors.channels);
  result.scalars = narrowed<decltype(pass.arguments.eps)>(tensors.scalars);
  for (size_t i = 0; i < tensors.views.size(); ++i) {
    const auto& [slot, given] = tensors.views[i];
    View& view = i == 0                   ? pass.arguments.x
                 : i < tensors.measured() ? pass.arguments.dy
                 : slot == kOut           ? result.out
                 : slot == kC             ? result.c
                                          : result.tensors[slot - kFirstFused];
    view = given;
    pass.bind(view.address, slot);
  }
}

template <class Arguments>
void bind_affine(PassBuilder<Arguments>& pass, const Problem& problem) {
  if (!problem.norm()->is_affine) return;
  Affine& affine = pass.arguments.affine;
  affine.pixels = double(problem.norm()->n * problem.norm()->pixels());
  const std::vector<Operand> operands = all_operands(problem);
  for (const auto& [slot, vector] : {std::pair{kNormWeight, &affine.weight},
                                     {kNormWeightGradient, &affine.weight_gradient},
                                     {kNormBiasGradient, &affine.bias_gradient}}) {
    vector->stride = find_operand(operands, slot)->strides[0] * bytes_of(problem.vector_type());
    pass.bind(vector->address, slot);
  }
}

}  // namespace ws::norm
