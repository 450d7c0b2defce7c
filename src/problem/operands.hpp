// The tensors of a problem: their names, shapes and places in memory.
#pragma once
#include <string>
#include <string_view>

#include "problem/problem.hpp"

namespace ws {

/// An operand's place in a call. `first` and `second` are a and b; x and w; y and w (dgrad); x and y (wgrad). The
/// epilogue's tensors follow `c`, in the order of its chain.
enum Slot : int {
  kFirst,
  kSecond,
  kOut,
  kC,
  kFirstFused,
  kInputMoments = kFirstFused + kMaxSteps,  ///< these three are a prologue's
  kInputScale,
  kInputBias,
  kMoments,
  kNormWeight,
  kNormWeightGradient,
  kNormBiasGradient,
  kScaleA,
  kScaleB,
  kOffsets,
  kWorkspace,
  kPrepared,  ///< what a caller keeps of the constant passes' results; may be null
  kSlots
};

using Addresses = std::array<Address, kSlots>;

struct Operand {
  std::string name;
  Slot slot = kFirst;
  Type type = Type::f16;
  std::vector<i64> shape, strides;  ///< as stored; strides count elements
  Five extents{}, steps{};          ///< the same over the five axes
  Per per = Per::element;
  bool is_output = false;

  i64 elements() const;
  /// From the first element to just past the last.
  i64 span() const;
  size_t span_bytes() const { return span() * bytes_of(type); }
};

/// Every operand that the problem can take, in slot order. That includes `c`, which beta = 0 leaves unread.
std::vector<Operand> all_operands(const Problem& problem);
/// Those that a call must pass.
std::vector<Operand> needed_operands(const Problem& problem);

const Operand* find_operand(const std::vector<Operand>& operands, Slot slot);
/// Throws InputError if there is none of that name.
const Operand& find_operand(const std::vector<Operand>& operands, std::string_view name);

std::vector<i64> packed_strides(const std::vector<i64>& shape);

/// The least that a call must move: each operand once, less the pixels that no window covers.
double bytes_moved(const Problem& problem);

/// False only if each stride clears all that the smaller ones cover, so that no two elements share an address.
bool overlaps_itself(const Operand& operand);
/// False only if the operands provably share no byte, as disjoint ranges or as interleaved slices.
bool may_overlap(const Operand& a, Address a_address, const Operand& b, Address b_address);

/// Calls `visit(offset)` with each element's offset, in the order of the stored shape.
template <class Visit>
void for_each_offset(const Operand& operand, const Visit& visit) {
  std::vector<i64> at(operand.shape.size());
  for (i64 left = operand.elements(), offset = 0; left > 0; --left) {
    visit(offset);
    for (size_t axis = at.size(); axis-- > 0; at[axis] = 0) {
      offset += operand.strides[axis];
      if (++at[axis] < operand.shape[axis]) break;
      offset -= operand.shape[axis] * operand.strides[axis];
    }
  }
}

}  // namespace ws
