// The two operators that a packaged model calls, for a program without Python.
//
//   problem   "gemm f16 m={0} n=64 k=32 layout=nt epilogue=bias+relu"
//   operands  "a b bias d:float16:{0}x64"
//
// {i} stands for sizes[i]. `operands` names the inputs and then the outputs, which come with a type and a shape.
// An input named prepared=KEY is what was made of the filter when the model was packaged.
#include <ATen/Context.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>
#include <torch/library.h>
#ifdef WITH_CUDA
#include <c10/cuda/CUDAStream.h>
#endif

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <numeric>
#include <optional>
#include <sstream>
#include <string>
#include <unordered_map>
#include <vector>
#include <warpsmith/warpsmith.hpp>

namespace {

using Shape = std::vector<std::int64_t>;
using Tensors = std::vector<at::Tensor>;

std::vector<std::string> split(const std::string& text, char separator) {
  std::vector<std::string> parts;
  std::istringstream stream(text);
  for (std::string part; std::getline(stream, part, separator);) parts.push_back(part);
  return parts;
}

std::string replaced(std::string text, const std::string& from, const std::string& to) {
  for (size_t at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size()))
    text.replace(at, from.size(), to);
  return text;
}

std::string with_sizes(std::string text, at::IntArrayRef sizes) {
  for (size_t i = 0; i < sizes.size(); ++i)
    text = replaced(text, "{" + std::to_string(i) + "}", std::to_string(sizes[i]));
  return text;
}

at::ScalarType storage_of(warpsmith::DType type) {
  using warpsmith::DType;
  switch (type) {
    case DType::f16: return at::kHalf;
    case DType::bf16: return at::kBFloat16;
    case DType::f64: return at::kDouble;
    case DType::s8: return at::kChar;
    case DType::u4:
    case DType::u8: return at::kByte;
    case DType::s32: return at::kInt;
    case DType::e4m3: return at::kFloat8_e4m3fn;
    case DType::e5m2: return at::kFloat8_e5m2;
    default: return at::kFloat;
  }
}

/// As the key strides_NAME takes them. An input broadcasts, and any tensor may have further leading axes of size 1.
std::string strides_of(const warpsmith::OperandInfo& operand, const at::Tensor& tensor) {
  at::Tensor view = tensor;
  while (view.dim() > std::int64_t(operand.shape.size()) && view.size(0) == 1) view = view.squeeze(0);
  TORCH_CHECK(tensor.scalar_type() == storage_of(operand.type), operand.name, " is ", tensor.scalar_type(),
              ", but the problem has ", storage_of(operand.type));
  view = view.expand(operand.shape);
  std::string text;
  for (const std::int64_t stride : view.strides()) text += (text.empty() ? "" : "x") + std::to_string(stride);
  return text;
}

warpsmith::Options options_for(at::Device device) {
  if (device.is_cuda()) return {.device = device.index()};
  const char* named = std::getenv("WARPSMITH_DEVICE");  // NOLINT(concurrency-mt-unsafe)
  const std::vector<std::string> words = split(named == nullptr ? "" : named, ':');
  TORCH_CHECK(device.is_cpu() && !words.empty() && words[0] == "emulator", "Expected tensors on a CUDA device, not on ",
              device, ". Or set WARPSMITH_DEVICE=emulator.");
  return {.device = warpsmith::kEmulator, .target = words.size() > 1 ? words[1] : ""};
}

warpsmith::Stream stream_of([[maybe_unused]] at::Device device) {
#ifdef WITH_CUDA
  if (device.is_cuda()) return c10::cuda::getCurrentCUDAStream(device.index()).stream();
#endif
  return nullptr;
}

/// An operator's arguments. `tensors` are the inputs, and then the outputs if those are given.
struct Request {
  std::string_view problem, operands;
  Tensors tensors;
  at::IntArrayRef sizes;

  /// Whether a tf32 problem must run as f32, by PyTorch's settings at this moment.
  bool refuses_tf32() const {
    if (problem.find(" tf32 ") == std::string_view::npos) return false;
    const at::Context& context = at::globalContext();
    return !tensors[0].is_cuda() ||
           !(problem.starts_with("conv") ? context.allowTF32CuDNN() : context.allowTF32CuBLAS());
  }

  /// All that its plan depends on.
  std::string key() const {
    std::string bytes = std::string(problem).append("|").append(operands);
    const auto add = [&](at::IntArrayRef values) {
      bytes.append(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(std::int64_t));
    };
    add({std::int64_t(refuses_tf32()), std::int64_t(sizes.size())});
    add(sizes);
    for (const at::Tensor& tensor : tensors) {
      add({tensor.dim(), std::int64_t(tensor.scalar_type()), tensor.get_device(), alignment_of(tensor)});
      add(tensor.sizes());
      add(tensor.strides());
    }
    return bytes;
  }

  static std::int64_t alignment_of(const at::Tensor& tensor) {
    return std::gcd(std::int64_t{16}, reinterpret_cast<std::int64_t>(tensor.const_data_ptr()));
  }
};

/// A request, planned.
class Call {
 public:
  explicit Call(const Request& request) {
    std::string text = with_sizes(std::string(request.problem), request.sizes);
    if (request.refuses_tf32()) text = replaced(text, " tf32 ", " f32 ");
    const std::vector<warpsmith::OperandInfo> operands = warpsmith::Problem(text).operands();
    const at::Device device = request.tensors[0].device();
    std::int64_t alignment = 16;
    for (const std::string& word : split(with_sizes(std::string(request.operands), request.sizes), ' ')) {
      if (word.starts_with(kPrepared)) {
        prepared_key_ = std::stoull(word.substr(kPrepared.size()));
        names_.emplace_back(kPrepared);
        continue;
      }
      const std::vector<std::string> fields = split(word, ':');
      const auto operand = std::ranges::find(operands, fields.at(0), &warpsmith::OperandInfo::name);
      TORCH_CHECK(operand != operands.end(), text, " has no operand ", fields[0]);
      const size_t index = names_.size();
      names_.push_back(operand->name);
      if (index >= request.tensors.size()) {  // to be made, packed
        Output& output = outputs_.emplace_back(Output{{}, storage_of(operand->type)});
        for (const std::string& size : split(fields.at(2), 'x')) output.shape.push_back(std::stoll(size));
        TORCH_CHECK(c10::multiply_integers(output.shape) == c10::multiply_integers(operand->shape), word,
                    " is not the size of the output of ", text);
        continue;
      }
      const at::Tensor& tensor = request.tensors[index];
      TORCH_CHECK(tensor.device() == device, operand->name, " is on ", tensor.device(), ", not on ", device);
      const std::string strides = strides_of(*operand, tensor);
      if (!strides.empty() && operand->bytes > 0) text += " strides_" + operand->name + "=" + strides;
      alignment = std::gcd(alignment, Request::alignment_of(tensor));
    }
    plan_.emplace(warpsmith::Problem(text + " align=" + std::to_string(alignment)), options_for(device));
  }

  /// Returns the outputs that it made.
  Tensors run(const Tensors& given) const {
    const at::TensorOptions options = given[0].options();
    Tensors made;
    std::vector<warpsmith::Argument> arguments;
    warpsmith::Prepared prepared;
    auto name = names_.begin();
    TORCH_CHECK(given.size() <= names_.size(), "there are more tensors than operands");
    for (const at::Tensor& tensor : given) {
      if (*name != kPrepared) arguments.push_back({*name, tensor.const_data_ptr()});
      else if (tensor.nbytes() == plan_->prepared_bytes() && tensor.device() == options.device())
        prepared = {tensor.const_data_ptr(), prepared_key_};
      ++name;
    }
    for (const Output& output : outputs_) {
      made.push_back(at::empty(output.shape, options.dtype(output.type)));
      arguments.push_back({*name++, made.back().data_ptr()});
    }
    // PyTorch's allocator reuses this only for later work on the same stream.
    const size_t bytes = plan_->workspace_bytes();
    const at::Tensor workspace = bytes > 0 ? at::empty({std::int64_t(bytes)}, options.dtype(at::kByte)) : at::Tensor();
    plan_->run(arguments, stream_of(options.device()), {bytes > 0 ? workspace.data_ptr() : nullptr, bytes}, prepared);
    return made;
  }

 private:
  struct Output {
    Shape shape;
    at::ScalarType type;
  };

  static constexpr std::string_view kPrepared = "prepared=";

  std::vector<std::string> names_;
  std::uint64_t prepared_key_ = 0;
  std::vector<Output> outputs_;
  std::optional<warpsmith::Plan> plan_;
};

std::shared_ptr<const Call> call_for(const Request& request) {
  constexpr size_t kMostCalls = 4096;
  static std::mutex mutex;
  static auto& calls = *new std::unordered_map<std::string, std::shared_ptr<const Call>>;  // outlives other threads
  TORCH_CHECK(!request.tensors.empty(), request.problem, " was given no tensors");
  const std::string key = request.key();
  std::unique_lock lock(mutex);
  if (const auto found = calls.find(key); found != calls.end()) return found->second;
  lock.unlock();  // planning may compile
  auto call = std::make_shared<const Call>(request);
  lock.lock();
  if (calls.size() >= kMostCalls) calls.erase(calls.begin());
  return calls.emplace(key, std::move(call)).first->second;
}

Tensors run(std::string_view problem, std::string_view operands, at::TensorList inputs, at::IntArrayRef sizes) {
  const Request request{problem, operands, inputs.vec(), sizes};
  return call_for(request)->run(request.tensors);
}

void run_into(std::string_view problem, std::string_view operands, at::TensorList inputs, at::IntArrayRef sizes,
              at::TensorList outputs) {
  Tensors all = inputs.vec();
  all.insert(all.end(), outputs.begin(), outputs.end());
  run(problem, operands, all, sizes);
}

}  // namespace

TORCH_LIBRARY(warpsmith, library) {
  library.def("run(str problem, str operands, Tensor[] inputs, SymInt[] sizes) -> Tensor[]");
  library.def("run_into(str problem, str operands, Tensor[] inputs, SymInt[] sizes, Tensor(a!)[] outputs) -> ()");
}

TORCH_LIBRARY_IMPL(warpsmith, CompositeExplicitAutograd, library) {
  library.impl("run", &run);
  library.impl("run_into", &run_into);
}
