// The one-call forms: find or make the plan, and run it.
#include <fmt/format.h>

#include <cstring>
#include <deque>
#include <shared_mutex>

#include "api/public/internals.hpp"
#include "api/public/tensors.hpp"

namespace warpsmith {
namespace {

/// A call's arguments as bytes, but for its pointers. Looking this up is far cheaper than working out the problem.
class Signature {
 public:
  template <class... Values>
  explicit Signature(const Values&... values) {
    (add(values), ...);
  }

  std::string_view bytes() const { return {bytes_.data(), bytes_.size()}; }

 private:
  template <class Value>
  void add(const Value& value) {
    if constexpr (std::is_scalar_v<Value>) {
      append(&value, 1);
    } else {
      add(value.size());
      append(value.data(), value.size());
    }
  }
  void add(const Views& views) {
    add(alignment_of(views));
    for (const std::optional<View>& view : views.main)
      if (view) add(*view);
    add(views.fused.size());
    for (const View& view : views.fused) add(view);
  }
  void add(const View& view) {
    add(view.name);
    add(view.type);
    add(view.shape);
    add(view.strides);
  }
  void add(const Signature& other) { add(other.bytes()); }

  template <class Value>
  void append(const Value* values, size_t count) {
    if (count == 0) return;
    const size_t end = bytes_.size();
    bytes_.resize(end + count * sizeof(Value));
    std::memcpy(bytes_.data() + end, values, count * sizeof(Value));
  }

  fmt::basic_memory_buffer<char, 1024> bytes_;  ///< on the stack, unless the call is very long
};

class PlanCache {
 public:
  std::shared_ptr<const ws::Plan> find(const Signature& signature) const {
    const std::shared_lock lock(mutex_);
    const auto found = plans_.find(signature.bytes());
    return found == plans_.end() ? nullptr : found->second;
  }
  void add(const Signature& signature, std::shared_ptr<const ws::Plan> plan) {
    constexpr size_t kMostPlans = 4096;
    const std::lock_guard lock(mutex_);
    if (!plans_.emplace(signature.bytes(), std::move(plan)).second) return;
    order_.emplace_back(signature.bytes());
    if (order_.size() <= kMostPlans) return;
    plans_.erase(order_.front());
    order_.pop_front();
  }

 private:
  struct Hash : std::hash<std::string_view> {
    using is_transparent = void;
  };

  mutable std::shared_mutex mutex_;
  std::unordered_map<std::string, std::shared_ptr<const ws::Plan>, Hash, std::equal_to<>> plans_;
  std::deque<std::string> order_;  ///< oldest first
};

PlanCache& cache() {
  static auto& instance = *new PlanCache;  // never destroyed: other threads may still call while the process exits
  return instance;
}

template <class AnyTensor>
View view_of(const AnyTensor& tensor, std::string_view name = {}) {
  return {name, tensor.data, tensor.type, tensor.shape, tensor.strides};
}

Views with_epilogue(Views views, const Epilogue& e) {
  if (e.copies.size() > ws::kMaxCopies)
    throw ws::bad_input("the epilogue has {} copies; the limit is {}", e.copies.size(), ws::kMaxCopies);
  constexpr std::array<std::string_view, ws::kMaxCopies> kCopies{"copy1", "copy2", "copy3", "copy4",
                                                                 "copy5", "copy6", "copy7", "copy8"};
  if (e.c && e.beta != 0) views.fused.push_back(view_of(*e.c, "c"));
  for (const auto& [name, tensor] : {std::pair{"bias", &e.bias},
                                     {"scale", &e.scale},
                                     {"row_bias", &e.row_bias},
                                     {"residual", &e.residual},
                                     {"gate", &e.gate}})
    if (*tensor) views.fused.push_back(view_of(**tensor, name));
  for (size_t i = 0; i < e.copies.size(); ++i) views.fused.push_back(view_of(e.copies[i], kCopies[i]));
  for (const auto& [name, tensor] : e.others) views.fused.push_back(view_of(tensor, name));
  if (e.moments) views.fused.push_back(view_of(*e.moments, "moments"));
  if (e.sums) views.fused.push_back(view_of(*e.sums, "sums"));
  return views;
}

Views views_of(const ConstTensor& first, const ConstTensor& second, const Tensor& result, const Epilogue& epilogue) {
  return with_epilogue({{view_of(first), view_of(second), view_of(result)}}, epilogue);
}

Views views_of(const ConstTensor& x, const Tensor& y, const Normalisation& n, const Epilogue& epilogue) {
  Views views = with_epilogue({{view_of(x), std::nullopt, view_of(y)}}, epilogue);
  if (n.given_moments) views.fused.push_back(view_of(*n.given_moments, "moments"));
  if (n.written_moments) views.fused.push_back(view_of(*n.written_moments, "moments"));
  return views;
}

Views views_of(const ConstTensor& dy, const ConstTensor& x, const Tensor& dx, const Normalisation& normalisation,
               const std::optional<Affine>& affine, const Epilogue& epilogue) {
  Views views = views_of(dy, dx, normalisation, epilogue);
  views.main[ws::kSecond] = view_of(x);
  if (affine)
    views.fused.insert(views.fused.end(), {view_of(affine->weight, "weight"), view_of(affine->dweight, "dweight"),
                                           view_of(affine->dbias, "dbias")});
  return views;
}

/// A quantised or grouped product's arguments.
struct ProductCall {
  Views views;
  ws::ScaleBlock a_block, b_block;

  ProductCall(Views given, const Quantisation& quantisation, const ConstTensor* offsets) : views(std::move(given)) {
    const auto add = [&](const std::optional<BlockScales>& scales, std::string_view name) {
      if (scales) views.fused.push_back(view_of(scales->tensor, name));
      return scales ? ws::ScaleBlock{scales->outer, scales->k} : ws::ScaleBlock();
    };
    a_block = add(quantisation.a, "a_scale");
    b_block = add(quantisation.b, "b_scale");
    if (offsets != nullptr) views.fused.push_back(view_of(*offsets, "offsets"));
  }

  ws::Problem describe(const Epilogue& epilogue) const { return describe_product(views, a_block, b_block, epilogue); }
};

template <class Describe>
void call(const Views& views, const Signature& operation, Stream stream, const Options& options,
          const Describe& describe) {
  const std::shared_ptr<ws::Device> device = open_device(options);
  const size_t cap = std::min(options.max_workspace, device->memory().cap());
  const Signature signature(operation, views, reinterpret_cast<ws::Address>(device.get()), options.kernel, cap,
                            ws::planning_epoch(), device->multiprocessors(stream), options.spare_multiprocessors,
                            options.batch_invariant);
  std::shared_ptr<const ws::Plan> plan = cache().find(signature);
  if (!plan) {
    ws::Request request = request_for(describe(), *device, options, stream);
    request.max_workspace = cap;
    plan = std::make_shared<ws::Plan>(ws::make_plan(device, request, options.spare_multiprocessors));
    cache().add(signature, plan);
  }
  ws::Addresses addresses{};
  for (const ws::Operand& operand : plan->operands())
    addresses[operand.slot] = reinterpret_cast<ws::Address>(views.find(operand)->data);

  const size_t workspace_bytes = plan->executable().workspace_bytes();
  const ws::Buffer workspace = workspace_bytes > 0 ? ws::Buffer(*device, workspace_bytes, stream) : ws::Buffer();
  addresses[ws::kWorkspace] = workspace.address();
  plan->check(addresses, workspace_bytes);
  plan->executable().run(addresses, stream);
}

void call_norm(const Views& views, const Normalisation& n, const Epilogue& epilogue, Stream stream,
               const Options& options) {
  const Signature operation(std::string_view("norm"), epilogue.alpha, epilogue.beta, epilogue.steps, n.kind, n.groups,
                            n.eps, n.layout, n.given_moments.has_value(), n.written_moments.has_value(),
                            views[ws::kSecond].has_value());
  call(views, operation, stream, options, [&] { return describe_norm(views, n, epilogue); });
}

void call(const ProductCall& p, const Epilogue& epilogue, Stream stream, const Options& options) {
  const Signature operation(std::string_view("product"), epilogue.alpha, epilogue.beta, epilogue.steps, p.a_block.outer,
                            p.a_block.k, p.b_block.outer, p.b_block.k);
  call(p.views, operation, stream, options, [&] { return p.describe(epilogue); });
}

}  // namespace

Problem quantised_gemm_problem(const ConstTensor& a, const ConstTensor& b, const Tensor& d,
                               const Quantisation& quantisation, const Epilogue& epilogue) {
  return Internals::wrap(ProductCall(views_of(a, b, d, epilogue), quantisation, nullptr).describe(epilogue));
}

Problem grouped_gemm_problem(const ConstTensor& a, const ConstTensor& b, const ConstTensor& offsets, const Tensor& d,
                             const Quantisation& quantisation, const Epilogue& epilogue) {
  return Internals::wrap(ProductCall(views_of(a, b, d, epilogue), quantisation, &offsets).describe(epilogue));
}

void quantised_gemm(const ConstTensor& a, const ConstTensor& b, const Tensor& d, const Quantisation& quantisation,
                    const Epilogue& epilogue, Stream stream, const Options& options) {
  call({views_of(a, b, d, epilogue), quantisation, nullptr}, epilogue, stream, options);
}

void grouped_gemm(const ConstTensor& a, const ConstTensor& b, const ConstTensor& offsets, const Tensor& d,
                  const Quantisation& quantisation, const Epilogue& epilogue, Stream stream, const Options& options) {
  call({views_of(a, b, d, epilogue), quantisation, &offsets}, epilogue, stream, options);
}

Problem gemm_problem(const ConstTensor& a, const ConstTensor& b, const Tensor& d, const Epilogue& epilogue) {
  return Internals::wrap(describe_gemm(views_of(a, b, d, epilogue), epilogue));
}

Problem conv_problem(const ConstTensor& first, const ConstTensor& second, const Tensor& result,
                     const Convolution& convolution, const Epilogue& epilogue) {
  return Internals::wrap(describe_conv(views_of(first, second, result, epilogue), convolution, epilogue));
}

Problem pool_problem(const ConstTensor& x, const Tensor& y, const Pooling& pooling) {
  return Internals::wrap(describe_pool({{view_of(x), std::nullopt, view_of(y)}}, pooling));
}

Problem norm_problem(const ConstTensor& x, const Tensor& y, const Normalisation& normalisation,
                     const Epilogue& epilogue) {
  return Internals::wrap(describe_norm(views_of(x, y, normalisation, epilogue), normalisation, epilogue));
}

Problem norm_gradient_problem(const ConstTensor& dy, const ConstTensor& x, const Tensor& dx,
                              const Normalisation& normalisation, const std::optional<Affine>& affine,
                              const Epilogue& epilogue) {
  return Internals::wrap(describe_norm(views_of(dy, x, dx, normalisation, affine, epilogue), normalisation, epilogue));
}

void gemm(const ConstTensor& a, const ConstTensor& b, const Tensor& d, const Epilogue& epilogue, Stream stream,
          const Options& options) {
  const Views views = views_of(a, b, d, epilogue);
  const Signature operation(ws::Gemm::name(), epilogue.alpha, epilogue.beta, epilogue.steps);
  call(views, operation, stream, options, [&] { return describe_gemm(views, epilogue); });
}

void conv(const ConstTensor& first, const ConstTensor& second, const Tensor& result, const Convolution& convolution,
          const Epilogue& epilogue, Stream stream, const Options& options) {
  const Views views = views_of(first, second, result, epilogue);
  const Convolution& c = convolution;
  const Signature operation(ws::Conv::name(), epilogue.alpha, epilogue.beta, epilogue.steps, c.stride, c.pad,
                            c.pad_after, c.dilation, c.upsample, c.groups, c.kind, c.flip, c.layout, c.fast_math);
  call(views, operation, stream, options, [&] { return describe_conv(views, convolution, epilogue); });
}

void pool(const ConstTensor& x, const Tensor& y, const Pooling& pooling, Stream stream, const Options& options) {
  const Views views{{view_of(x), std::nullopt, view_of(y)}};
  const Pooling& p = pooling;
  const Signature operation(std::string_view("pool"), p.kind, p.window, p.stride, p.pad, p.pad_after, p.dilation,
                            p.ceil, p.border, p.alpha, p.layout);
  call(views, operation, stream, options, [&] { return describe_pool(views, pooling); });
}

void norm(const ConstTensor& x, const Tensor& y, const Normalisation& normalisation, const Epilogue& epilogue,
          Stream stream, const Options& options) {
  call_norm(views_of(x, y, normalisation, epilogue), normalisation, epilogue, stream, options);
}

void norm_gradient(const ConstTensor& dy, const ConstTensor& x, const Tensor& dx, const Normalisation& normalisation,
                   const std::optional<Affine>& affine, const Epilogue& epilogue, Stream stream,
                   const Options& options) {
  call_norm(views_of(dy, x, dx, normalisation, affine, epilogue), normalisation, epilogue, stream, options);
}

}  // namespace warpsmith
