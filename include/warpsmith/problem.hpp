#pragma once
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "warpsmith/error.hpp"

namespace warpsmith {

/// tf32 and tf32x3 are stored as f32, and say how inputs are multiplied. s32 is only an output type.
/// u4 is for weights from `pack_weights`, whose shapes and strides count bytes.
enum class DType { f16, bf16, f32, tf32, tf32x3, f64, s8, u8, e4m3, e5m2, s32, u4 };

/// The library's version, such as "0.1.0".
WARPSMITH_API const char* version();

/// A tensor that a problem reads or writes.
struct OperandInfo {
  std::string name;
  DType type = DType::f16;
  std::vector<std::int64_t> shape;    ///< as stored
  std::vector<std::int64_t> strides;  ///< in elements
  std::size_t bytes = 0;              ///< from its first element to just past its last
  bool is_output = false;
};

/// What is to be computed. Immutable, and cheap to copy.
class WARPSMITH_API Problem {
 public:
  /// From a line such as "gemm f16 m=4096 n=3072 k=768 layout=nt epilogue=bias+gelu".
  explicit Problem(std::string_view text);

  /// The shortest text that names it.
  std::string text() const;
  /// What a run must be given.
  std::vector<OperandInfo> operands() const;

  double flops() const;
  /// The least that a run must move to and from memory.
  double bytes() const;

 private:
  friend struct Internals;
  struct State;
  explicit Problem(std::shared_ptr<const State> state);
  std::shared_ptr<const State> state_;
};

}  // namespace warpsmith
