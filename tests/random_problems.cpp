#include "random_problems.hpp"

#include <rapidcheck.h>

#include <numeric>

#include "problem/operands.hpp"
#include "problem/types.hpp"
#include "rewrites/phases/phases.hpp"
#include "support/text.hpp"

namespace ws::test {
namespace {

/// Shrinks towards `least`.
i64 between(i64 least, i64 most) { return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange(least, most + 1)); }
bool one_in(int count) { return between(1, count) == count; }

template <class T>
T among(std::initializer_list<T> values) {
  return values.begin()[between(0, i64(values.size()) - 1)];
}

i64 extent(i64 most, bool aligned) {
  if (aligned) return one_in(2) ? 16 * between(1, most / 16 + 1) : 8 * between(1, most / 8);
  return one_in(40) ? 0 : one_in(3) ? among<i64>({1, 2, 4, 16, 32}) : between(1, most);
}

void draw_gemm(Problem& p, bool for_hopper) {
  Gemm& op = *p.gemm();
  op.a_transposed = one_in(2), op.b_transposed = one_in(2);
  op.m = for_hopper && !op.a_transposed ? between(1, 520) : extent(for_hopper ? 520 : 150, for_hopper);
  op.n = extent(for_hopper ? 400 : 150, for_hopper && !(op.b_transposed && one_in(4)));
  op.k = extent(400, for_hopper);
  op.batch = one_in(3) ? between(2, 3) : 1;
}

void draw_quantisation(Problem& p) {
  Gemm& op = *p.gemm();
  const auto block = [](i64 outer) { return ScaleBlock{outer, among<i64>({128, 128, 32, 64, 96, 512})}; };
  if (is_half(p.dtype)) {
    op.b_type = among({Type::u4, Type::u4, Type::u4, Type::s8, Type::u8, Type::e4m3, Type::e5m2});
    if (!one_in(4)) op.b_block = block(1);
    op.b_transposed = op.b_type == Type::u4 || !one_in(6);
    if (op.b_type == Type::u4) op.k = round_up(op.k, 32L);
    return;
  }
  op.b_type = is_fp8(p.dtype) ? among({Type::e4m3, Type::e5m2}) : among({Type::s8, Type::u8});
  if (!one_in(3)) op.a_block = block(among({1, 1, 128, 24}));
  if (!one_in(3)) op.b_block = block(among({128, 128, 1, 48}));
}

void draw_channels(Problem& p, bool for_hopper) {
  Conv& op = *p.conv();
  op.kind = among({Kind::fprop, Kind::fprop, Kind::fprop, Kind::dgrad, Kind::dgrad, Kind::wgrad});
  p.fast_math = one_in(2);
  op.flip = one_in(4);
  op.groups = !for_hopper && one_in(3) ? between(2, 4) : 1;
  const i64 most = for_hopper ? 104 : 48 / op.groups;
  op.c = op.groups * (one_in(6) ? between(1, 7) : extent(most, for_hopper));
  op.k = op.groups * extent(most, for_hopper);
  if (for_hopper && one_in(3)) {
    const i64 unit = op.kind == Kind::wgrad ? among({1, 4, 8}) : among({8, 16});
    op.groups = between(2, unit < 8 ? 12 : 3);
    op.c = op.groups * unit * between(1, 4);
    op.k = op.groups * unit * among({1, 2, 3, 4, 8});
  }
  if (for_hopper && op.kind == Kind::wgrad) {
    if (op.groups == 1 && one_in(3)) op.c = 64 * between(1, 2);
    op.flip = false;
  }
  if (!for_hopper && one_in(4)) op.groups = op.k = op.c = std::max(extent(80, one_in(2)), 1L);
  if (op.groups == op.c && one_in(3)) op.k *= between(2, 4);
}

void draw_windows(Problem& p, bool for_hopper) {
  SlidingWindow& op = *p.window();
  op.rank = among({2, 2, 2, 1, 3});
  op.n = between(1, 3);
  op.channels_last = !one_in(for_hopper ? 8 : 3);
  if (auto* pool = std::get_if<Pool>(&p.op)) {
    pool->c = extent(40, one_in(2));
    pool->ceil = one_in(2);
    pool->zero_border = one_in(2);
  } else {
    draw_channels(p, for_hopper);
  }
  const bool strided = one_in(for_hopper && p.kind() != Kind::dgrad ? 4 : 2),
             upsampled = p.conv() && p.kind() == Kind::fprop && one_in(4);
  for (int i = 3 - op.rank; i < 3; ++i) {
    WindowAxis& a = op.axes[i];
    a.window = between(1, op.rank == 3 ? 3 : p.pool() ? 7 : 4);
    if (i == 2 && op.rank < 3 && p.conv() && p.conv()->groups == op.c && one_in(3)) a.window = between(12, 45);
    a.stride = strided ? between(1, 3) : 1;
    a.dilation = one_in(upsampled ? 12 : 4) ? between(2, 3) : 1;
    a.upsample = upsampled ? between(1, op.rank == 3 ? 2 : 3) : 1;
    a.before = between(0, 3);
    a.after = one_in(3) ? between(-1, 3) : a.before;
    a.size = std::max(between(1, op.rank == 3 ? 6 : op.rank == 2 ? 18 : 90), a.reach() - a.before - a.after);
  }
}

/// Few channels, in the image or in each group.
void narrow_channels(Problem& p, bool grouped, bool has_wgrad) {
  Conv& op = *p.conv();
  if (op.kind == Kind::wgrad && !has_wgrad) op.kind = Kind::fprop;
  for (WindowAxis& a : op.axes) {
    if (a.upsample > 1) a.size *= std::exchange(a.upsample, 1);
    if (a.size > 6 && one_in(8)) a.window = std::min(between(5, 9), (a.padded() - 1) / a.dilation + 1);
  }
  if (grouped) {
    const i64 width = 1 << between(0, 5);
    op.channels_last = true, op.c = op.k = std::max(width, 8L) * between(1, width < 16 ? 9 : 3),
    op.groups = op.c / width;
  } else {
    if (one_in(4)) p.dtype = among({Type::s8, Type::u8}), p.out = among({Type::s8, Type::s32, Type::f16});
    op.groups = 1, op.c = between(1, 8), op.k = std::max(extent(100, one_in(2)), 1L);
    if (op.kind == Kind::dgrad) std::swap(op.c, op.k);
  }
}

void draw_epilogue(Problem& p) {
  const auto number = [] { return among({1.0, 2.0, -0.5, 0.3}); };
  p.alpha = number();
  if (!p.has_epilogue()) return;
  p.f32_vectors = one_in(4);
  p.beta = one_in(4) ? number() : 0;
  for (i64 count = p.kind() == Kind::wgrad ? 0 : between(0, 5); count > 0; --count) {
    const StepInfo& step = all_steps()[between(0, i64(all_steps().size()) - 1)];
    if ((step.per == Per::row && !p.gemm()) || step.code == OpCode::moments) continue;
    const auto reads_saved = [](const EpilogueStep& other) { return other.info->code == OpCode::derivative; };
    if (step.code == OpCode::derivative && (one_in(2) || std::ranges::any_of(p.epilogue, reads_saved))) continue;
    // Steps with tensors are what kernels differ in, so they come more often.
    if (has_tensor(step.code) || !one_in(3)) p.epilogue.push_back({&step, {number(), number()}});
  }
  if (p.is_quantised_or_grouped()) return;
  const bool has_key = p.norm() && p.norm()->moments != Norm::Moments::none;
  if (has_key || p.kind() == Kind::wgrad || find_operand(all_operands(p), kOut)->elements() == 0 || !one_in(4)) return;
  const std::string measure = among({"moments", "moments", "sums", "joint_moments"});
  p.epilogue.push_back(parse_epilogue((one_in(3) ? "batch_" : "") + measure)[0]);
}

void draw_prologue(Problem& p) {
  const i64 c = p.conv()->c, groups = between(1, 32);
  p.out = p.dtype;
  p.prologue = {std::gcd(c, groups), among({1e-5, 0.25}), !one_in(3), !one_in(3)};
  const auto activations = split_words(Prologue::kActivations);
  if (!one_in(4))
    p.prologue->activation = parse_epilogue(std::string(activations[between(0, i64(activations.size()) - 1)]))[0].info;
}

/// Gaps after some axes; for inputs, now and then a broadcast.
void draw_strides(Problem& p, bool for_hopper) {
  for (const Operand& operand : all_operands(p)) {
    if (operand.shape.empty() || !one_in(5)) continue;
    std::vector<i64>& strides = p.strides[operand.name] = operand.strides;
    i64 covered = (!for_hopper || strides.size() == 1) && one_in(4) ? 2 : 1;
    for (size_t i = strides.size(); i-- > 0;) {
      strides[i] = covered;
      covered = covered * std::max(operand.shape[i], 1L) + (one_in(2)                 ? 0
                                                            : for_hopper || one_in(2) ? 16
                                                                                      : between(1, 5));
    }
    if (!operand.is_output && one_in(4)) strides[0] = 0;
  }
}

/// Now and then, a residual or gate that is the same for all of an image's pixels, or for all of a GEMM's rows.
void draw_broadcasts(Problem& p) {
  for (const Operand& operand : all_operands(p)) {
    if ((operand.name != "residual" && operand.name != "gate") || !one_in(3)) continue;
    std::vector<i64>& strides = p.strides[operand.name] = operand.strides;
    if (const SlidingWindow* op = p.window()) std::fill_n(strides.begin() + (op->channels_last ? 1 : 2), op->rank, 0);
    else if (p.norm()) std::fill_n(strides.begin() + (p.norm()->channels_last ? 1 : 2), p.norm()->rank, 0);
    else strides[strides.size() - 2] = 0;
  }
}

/// A draw's last step, since the operands follow from all the rest.
Problem with_layouts(Problem p, bool for_hopper) {
  draw_strides(p, for_hopper);
  draw_broadcasts(p);
  validate(p);
  return p;
}

std::string random_hopper_pin(const Problem& problem) {
  const i64 warps = among({4, 4, 8, 12}), tile_m = 16 * warps * among({1, 1, 2, 4});
  const char* load = problem.gemm()                  ? "matrix"
                     : problem.kind() == Kind::wgrad ? "wgrad"
                                                     : among({"im2col", "halo", "halo", "matrix"});
  const bool decodes = is_half(problem.dtype) && problem.b_type() != problem.dtype;
  std::string pin =
      fmt::format("hopper:load={},tile={}x{}x{},warps={}x1x1,teams={},cluster={}x{},stages={},swizzle={},split={}",
                  load, tile_m, 16 * (one_in(2) ? among<i64>({1, 2, 4, 8, 16}) : between(1, 16)),
                  decodes ? among({64, 128, 256}) : among({128, 128, 64, 32}) / bytes_of(problem.dtype), warps,
                  warps == 4 ? between(1, 2) : 1, between(1, 2), one_in(4) ? 2 : 1, between(2, 5), between(1, 4),
                  one_in(5) ? between(2, 3) : 1);
  if (problem.gemm() && one_in(3)) pin += ",swap=1";
  if (problem.gemm() && one_in(3))
    return Pin(fmt::format("swap=1,teams=1,cluster=1x1,split={},serial=1", between(2, 4))).over(Pin(pin)).text();
  if (std::string_view(load) == "wgrad") pin += fmt::format(",panel={}", among({64, 32, 16}));
  if (one_in(3)) pin += fmt::format(",passes={}", between(1, 2));
  if (one_in(2)) pin += fmt::format(",staging={}", between(1, 4));
  if (const i64 width = 8 * between(1, 4); std::string_view(load) == "halo" && one_in(2))
    pin += fmt::format(",patch={}x{}", tile_m / width, width);
  return pin;
}

std::string random_winograd_pin(const Problem& problem) {
  std::string pin = fmt::format("hopper:winograd={},tile=128x{}x{},cluster={}x1,patch={}", among({4, 2}),
                                16 * between(1, 8), among({64, 32}), between(1, 2), among({"8x16", "16x8"}));
  if (one_in(2)) pin += fmt::format(",stages={},staging={}", between(2, 6), between(1, 2));
  if (problem.ends_in_moments()) pin += among({",moments=fused", ",moments=separate"});
  return pin;
}

std::string random_norm_pin(const Norm& op) {
  std::string pin = fmt::format("norm:alignment={}", among({8, 8, 8, 4, 1}));
  if (one_in(4)) return pin;
  if (op.is_per_pixel()) return fmt::format("{},sharers={}", pin, 1 << between(0, 8));
  if (!op.channels_last && one_in(2)) return fmt::format("{},sharers={},kept=1", pin, 1 << between(0, 8));
  if (op.channels_last && one_in(2))
    return fmt::format("{},sharers={},kept=1,split={}", pin, 32 << between(0, 5), between(1, 4));
  const i64 passes = op.moments == Norm::Moments::given ? 1 : between(1, 3),
            sharers = one_in(8) ? between(13, 64) : between(1, 12);
  if (passes == 1 && op.moments != Norm::Moments::given) return fmt::format("{},sharers={},passes=1", pin, sharers);
  return fmt::format("{},sharers={},pixels={},passes={}{}", pin, sharers, between(1, 12), passes,
                     op.moments == Norm::Moments::given ? "" : fmt::format(",split={}", between(1, 9)));
}

std::string random_pin(const Problem& problem, const std::string& family) {
  if (family == "norm") return random_norm_pin(*problem.norm());
  if (family == "hopper") return random_hopper_pin(problem);
  if (family == "groups" && problem.kind() == Kind::wgrad) {
    const i64 chunks = between(1, 5);
    return fmt::format("groups:tile={}x{}x16,warps={}x{}x1,split={}", 16 * between(1, 16), 8 * chunks, between(1, 3),
                       chunks, between(1, 4));
  }
  if (family.starts_with("groups")) {
    const i64 height = between(1, 16), width = among({8, 16, 16, 32}), chunks = among({1, 2, 3, 4, 4, 6, 8});
    return fmt::format("{}:tile={}x{}x16,patch={}x{},warps={}x{}x1{}", family, height * width, 8 * chunks, height,
                       width, between(1, 4), chunks,
                       family == "groups" ? "" : fmt::format(",stages={},resident={}", between(1, 4), between(1, 2)));
  }
  if (family == "stem") {
    const i64 height = between(1, 16), width = 4 * between(1, 8);
    return fmt::format("stem:tile={}x{}x{},patch={}x{},warps={}x1x1", height * width, among({16, 32, 64}),
                       32 / bytes_of(problem.dtype), height, width, among({2, 4, 8}));
  }
  const int widest = 16 / bytes_of(problem.dtype),
            alignment = one_in(4) ? std::max(widest >> between(1, 3), 1) : widest;
  if (family == "direct" && problem.conv() && one_in(2))
    return fmt::format("direct:patch={}x{},alignment={}", between(1, 4), among({1, 2, 3, 4, 8}), alignment);
  if (family == "direct" && problem.pool() && !problem.pool()->channels_last && one_in(2))
    return fmt::format("direct:alignment={},pixels={}", alignment, among({2, 3, 4, 8}));
  if (family == "direct" && problem.pool() && one_in(2))
    return fmt::format("direct:alignment={},sharers={},{}={}", alignment, among({1, 1, 4, 64, 256}),
                       among({"split", "passes"}), between(1, 3));
  if (family == "direct" && problem.conv())
    return fmt::format("direct:alignment={},pixels={},split={}", alignment, between(1, 5),
                       problem.kind() == Kind::wgrad ? between(1, 4) : 1);
  if (problem.pool() && problem.pool()->is_gradient)
    return fmt::format("direct:alignment={},passes={}{}", alignment, between(1, 2), one_in(4) ? ",pixels=1" : "");
  if (family == "direct")
    return fmt::format("direct:alignment={},sharers={}", problem.pool() ? alignment : 1, among({1, 1, 2, 8, 32}));
  const i64 sharing_k = among({1, 1, 2, 4});
  return fmt::format("{}:tile={}x{}x{},warps={}x{}x{},stages={},alignment={},swizzle={},split={}{}", family,
                     among({16, 32, 64, 128}), among({16, 32, 64, 128}),
                     sharing_k * widest * among({2, 4, 8}) / (family == "simt" ? 2 : 1), among({1, 2, 4}),
                     among({1, 2, 4}), sharing_k, between(2, 4), alignment, between(1, 4),
                     one_in(3) ? between(2, 11) : 1, one_in(3) ? ",serial=1" : "");
}

void draw_rewrites(Request& request, const std::string& family, bool fuses_moments) {
  if (request.problem.ends_in_moments() && (family == "hopper" || family == "groups_tma") && fuses_moments)
    request.pin = request.pin.with("moments", {1}).without("swizzle");
  if (family != "norm" && one_in(2)) request.pin = request.pin.with("phases", {phase_count(request.problem)});
  if (family == "hopper" && request.pin.get("phases", 1) > 1 && !one_in(3))
    request.pin = request.pin.with("abreast", {1});
  if (request.problem.kind() == Kind::dgrad && one_in(3)) {
    request.pin = request.pin.without("phases").without("abreast").without("load").without("patch");
    request.pin.set(among<Knob>({"col2im", "subpixel"}), {1});
  } else if (request.problem.conv() && one_in(6)) {
    request.pin = request.pin.without("load").without("panel").with(among<Knob>({"unfold", "unfold", "col2im"}), {1});
  }
  if (request.problem.window() && !request.problem.window()->channels_last && one_in(3))
    request.pin.set("transpose", {1});
  if (family == "hopper" && one_in(4)) request.pin = request.pin.without("split").with("stream", {1});
  if (family == "hopper" && request.pin.get("load", 0) == 0 && one_in(2)) request.pin.set("gather", {1});
}

}  // namespace

Problem random_problem(bool for_hopper) {
  Problem p;
  p.op = for_hopper ? among<AnyOp>({Gemm(), Conv(), Conv()})
                    : among<AnyOp>({Gemm(), Gemm(), Conv(), Conv(), Conv(), Pool(true), Pool(false)});
  p.dtype = Type(between(0, for_hopper && !one_in(3) ? int(Type::bf16) : int(Type::e5m2)));
  p.out = one_in(3) ? storage_of(Type(between(0, for_hopper && !one_in(3) ? int(Type::f32) : int(Type::s32))))
                    : p.default_out();
  if (!for_hopper && one_in(5)) p.align = bytes_of(p.dtype) << between(0, 1);
  if (p.gemm()) draw_gemm(p, for_hopper);
  else draw_windows(p, for_hopper);
  draw_epilogue(p);
  return with_layouts(p, for_hopper);
}

Problem random_product_problem(bool for_hopper) {
  Problem p{
      .op = Gemm(),
      .dtype = among({Type::f16, Type::bf16, Type::bf16, Type::e4m3, Type::e4m3, Type::e5m2, Type::s8, Type::u8})};
  draw_gemm(p, for_hopper);
  Gemm& op = *p.gemm();
  if (for_hopper) op.k = round_up(op.k, 16L);
  if (one_in(3)) {
    op.groups = among({1, 2, 3, 5, 9, 140});
    op.group_axis = op.groups < 10 && one_in(3) ? GroupAxis::k : GroupAxis::m;
    op.batch = 1;
    if (op.groups > 10) op.n = std::min(op.n, 16L);
  }
  if (op.group_axis == GroupAxis::none || (op.group_axis == GroupAxis::m && one_in(2))) draw_quantisation(p);
  p.out = one_in(4) ? among({Type::f32, Type::e4m3, Type::f16, Type::s32}) : p.default_out();
  if (!for_hopper && one_in(4)) p.align = bytes_of(p.dtype);
  draw_epilogue(p);
  draw_strides(p, for_hopper);
  // These lie in runs.
  p.strides.erase("offsets");
  if (is_half(p.dtype)) p.strides.erase("b_scale");
  if (op.b_type == Type::u4) p.strides.erase("b");
  validate(p);
  return p;
}

Problem random_narrow_problem(bool for_tma) {
  Problem p{.op = Conv(), .dtype = among({Type::f16, Type::bf16})};
  p.out = !for_tma && one_in(4) ? among({Type::f32, Type::s8, Type::f64}) : p.dtype;
  draw_windows(p, false);
  const bool grouped = for_tma || one_in(2);
  narrow_channels(p, grouped, grouped && !for_tma);
  draw_epilogue(p);
  return with_layouts(p, p.conv()->groups > 1);
}

Problem random_problem_with_norm() {
  Problem p{.op = Conv(), .dtype = among({Type::f16, Type::bf16})};
  draw_windows(p, one_in(2));
  p.conv()->kind = Kind::fprop;
  draw_prologue(p);
  draw_epilogue(p);
  return with_layouts(p, one_in(2));
}

Problem random_winograd_problem() {
  Problem p{.op = Conv(), .dtype = among({Type::f16, Type::bf16}), .fast_math = true};
  p.out = one_in(6) ? among({Type::f16, Type::bf16}) : p.dtype;
  Conv& op = *p.conv();
  op.kind = among({Kind::fprop, Kind::fprop, Kind::dgrad});
  op.flip = one_in(4);
  op.rank = among({2, 2, 3});
  op.n = between(1, 3), op.c = 32 * between(1, 4), op.k = 8 * between(1, 18);
  if (op.kind == Kind::dgrad) std::swap(op.c, op.k);
  for (int i = 3 - op.rank; i < 3; ++i) {
    WindowAxis& a = op.axes[i];
    const bool is_transformed = i == 3 - op.rank;
    a.window = is_transformed ? 3 : between(i == 2 ? 2 : 1, 3);
    a.dilation = !is_transformed && one_in(5) ? 2 : 1;
    a.before = between(0, 3);
    a.after = one_in(3) ? between(-1, 3) : a.before;
    a.size = std::max(between(2, op.rank == 3 ? 9 : is_transformed ? 44 : 20), a.reach() + 1 - a.before - a.after);
  }
  if (op.kind == Kind::fprop && one_in(2)) draw_prologue(p);
  draw_epilogue(p);
  return with_layouts(p, true);
}

Problem random_pool_gradient() {
  Pool op(!one_in(3));
  op.is_gradient = true;
  Problem p{.op = op, .dtype = among({Type::f16, Type::bf16, Type::f32, Type::f64})};
  p.out = one_in(4) ? storage_of(Type(between(0, int(Type::s32)))) : p.default_out();
  if (one_in(8)) p.align = bytes_of(p.dtype) << between(0, 1);
  draw_windows(p, false);
  draw_epilogue(p);
  return with_layouts(p, one_in(2));
}

Problem random_norm_problem() {
  Norm op(one_in(2) ? Norm::Kind(between(0, 1)) : Norm::Kind(between(0, 4)));
  op.rank = among({2, 2, 2, 1, 3, 0});
  op.n = op.rank == 0 ? extent(300, false) : between(1, 3);
  for (int i = 3 - op.rank; i < 3; ++i)
    op.sizes[i] = extent(op.rank == 3 ? 8 : op.rank == 2 ? 24 : 400, i == 2 && one_in(2));
  if (op.kind == Norm::Kind::group) op.groups = between(1, 8);
  op.c = op.groups * extent(op.n * op.pixels() < 100 ? 1200 / op.groups : 80 / op.groups, one_in(2));
  if (op.kind == Norm::Kind::group && op.c > 0 && one_in(5)) op.groups = op.c;
  op.is_gradient = one_in(2);
  op.is_affine = op.is_gradient && op.n * op.pixels() > 0 && !one_in(3);
  if (!op.is_per_pixel() && op.n * op.pixels() > 0) op.moments = Norm::Moments(between(0, op.is_gradient ? 1 : 2));
  op.channels_last = op.rank == 0 || !one_in(3);
  op.eps = among({1e-5, 1e-3, 2.0});
  Problem p{.op = op, .dtype = among({Type::f16, Type::bf16, Type::f32, Type::f64})};
  p.out = one_in(4) ? storage_of(Type(between(0, int(Type::s32)))) : p.default_out();
  if (one_in(8)) p.align = bytes_of(p.dtype) << between(0, 1);
  draw_epilogue(p);
  return with_layouts(p, one_in(2));
}

std::optional<Candidate> random_candidate(Request request, const std::string& family) {
  constexpr int kTries = 40;
  for (int i = 0; i < kTries; ++i) {
    if (family == "winograd") {
      request.pin = Pin(random_winograd_pin(request.problem));
      request.max_workspace = one_in(2) ? between(40, 600) << 10 : SIZE_MAX;  // a small cap makes bands
    } else {
      request.pin = Pin(random_pin(request.problem, family));
      draw_rewrites(request, family, i < kTries / 2);
    }
    try {
      return propose(request).candidates.front();
    } catch (const InputError&) {
      continue;
    }
  }
  return std::nullopt;
}

}  // namespace ws::test
