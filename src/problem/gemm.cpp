#include "problem/gemm.hpp"

#include "problem/keys.hpp"
#include "problem/types.hpp"

namespace ws {
namespace {

/// A scale changes only between the tensor cores' instructions, the deepest of which take this many terms.
constexpr i64 kBlockGrain = 32;

ScaleBlock read_block(const KeyReader& keys, std::string_view key) {
  if (!keys.has(key)) return {};
  const std::vector<i64> sides = parse_integers(key, *keys.find(key), 1, kMaxSize);
  if (sides.size() != 2) throw bad_input("{0}={1} must have two sides, as in {0}=1x128", key, *keys.find(key));
  return {sides[0], sides[1]};
}

void check_block(std::string_view key, const ScaleBlock& block, const Gemm& gemm) {
  if (!block) return;
  check_size(key, block.outer, 1);
  check_size(key, block.k, 1);
  if (block.k % kBlockGrain != 0 && block.k < gemm.k)
    throw bad_input("{}={}x{} must span a multiple of {} terms, or all {}", key, block.outer, block.k, kBlockGrain,
                    gemm.k);
  if (gemm.group_axis == GroupAxis::k)
    throw bad_input("with group_axis=k, {} would straddle the groups. Use the steps row_scale and scale.", key);
}

/// Whether the tensor has an axis in front, and how long it is.
std::optional<i64> leading_axis(const Gemm& gemm, bool has_groups) {
  if (has_groups) return gemm.groups;
  return gemm.batch == 1 ? std::nullopt : std::optional(gemm.batch);
}

}  // namespace

MainForms Gemm::forms() const {
  const auto matrix = [&](std::string_view name, i64 rows, i64 columns, bool transposed, bool has_groups) {
    const std::optional<i64> leading = leading_axis(*this, has_groups);
    const TensorForm form{name, {leading.value_or(1), 1, 1, rows, columns}};
    const int outer = transposed ? 4 : 3, inner = transposed ? 3 : 4;
    return leading ? form.stored_as({0, outer, inner}) : form.stored_as({outer, inner});
  };
  return {matrix("a", m, k, a_transposed, false),
          matrix("b", k / (b_type ? packing_of(*b_type) : 1), n, b_transposed, group_axis == GroupAxis::m),
          matrix("d", m, n, false, group_axis == GroupAxis::k)};
}

TensorForm Gemm::scale_form(bool of_a, bool with_zeros) const {
  const ScaleBlock& block = of_a ? a_block : b_block;
  const std::optional<i64> leading = leading_axis(*this, !of_a && is_grouped());
  const TensorForm form{
      of_a ? "a_scale" : "b_scale",
      {leading.value_or(1), 1, ceil_div(k, block.k), ceil_div(of_a ? m : n, block.outer), with_zeros ? 2 : 1}};
  if (with_zeros) return leading ? form.stored_as({0, 2, 3, 4}) : form.stored_as({2, 3, 4});
  return leading ? form.stored_as({0, 3, 2}) : form.stored_as({3, 2});
}

TensorForm Gemm::vector_form(bool over_rows) const {
  TensorForm form = forms().result;
  const int axis = over_rows ? 3 : 4;
  if (!is_grouped() || (over_rows && group_axis == GroupAxis::m)) return form.stored_as({axis});
  form.extents[0] = groups;
  if (group_axis == GroupAxis::m) form.extents[3] = 1;
  return form.stored_as({0, axis});
}

void Gemm::check() const {
  check_size("m", m);
  check_size("n", n);
  check_size("k", k);
  check_size("batch", batch);
  check_block("a_block", a_block, *this);
  check_block("b_block", b_block, *this);
  if (!is_grouped()) return;
  check_size("groups", groups, 1);
  if (batch != 1) throw bad_input("a grouped gemm has no batch; got batch={}", batch);
}

void Gemm::check_types(Type a_type) const {
  const Type b = b_type.value_or(a_type);
  const bool narrow_weights = is_half(a_type) && bytes_of(b) == 1;
  const auto is_byte = [](Type type) { return type == Type::s8 || type == Type::u8; };
  if (b_type && !narrow_weights && !(is_fp8(a_type) && is_fp8(b)) && !(is_byte(a_type) && is_byte(b)))
    throw bad_input(
        "b is {}, and a is {}. They may differ only as two fp8 types, as s8 and u8, or as f16 or bf16 "
        "times weights of 4 or 8 bits.",
        name_of(b), name_of(a_type));
  if (a_block && bytes_of(a_type) != 1) throw bad_input("a_block scales 8-bit values, and a is {}", name_of(a_type));
  if (b_block && bytes_of(b) != 1) throw bad_input("b_block scales 4- or 8-bit values, and b is {}", name_of(b));
  if (b_block && narrow_weights && b_block.outer != 1)
    throw bad_input("beside {} activations each column has its own scales: use b_block=1x{}", name_of(a_type),
                    b_block.k);
  if (b == Type::u4 && (!b_transposed || k % kBlockGrain != 0 || group_axis == GroupAxis::k))
    throw bad_input(
        "u4 weights lie in runs of {} terms, so they need layout=nt or tt, no group_axis=k, and k a "
        "multiple of {}; got k={}",
        kBlockGrain, kBlockGrain, k);
}

void Gemm::read(const KeyReader& keys) {
  m = keys.size("m");
  n = keys.size("n");
  k = keys.size("k");
  if (keys.has("batch")) batch = keys.size("batch");
  const size_t layout = keys.word("layout", {"nn", "nt", "tn", "tt"});
  a_transposed = layout >= 2;
  b_transposed = layout % 2 == 1;
  if (keys.has("b_type")) b_type = parse_type("b_type", *keys.find("b_type"));
  a_block = read_block(keys, "a_block");
  b_block = read_block(keys, "b_block");
  if (keys.has("group_axis") && !keys.has("groups")) throw bad_input("group_axis needs groups, as in groups=8");
  if (!keys.has("groups")) return;
  groups = keys.size("groups", 1);
  group_axis = keys.word("group_axis", {"m", "k"}) == 0 ? GroupAxis::m : GroupAxis::k;
}

void Gemm::write(KeyWriter& keys) const {
  keys.add("m", m);
  keys.add("n", n);
  keys.add("k", k);
  keys.add_unless(batch == 1, "batch", batch);
  const std::string layout{a_transposed ? 't' : 'n', b_transposed ? 't' : 'n'};
  keys.add_unless(layout == "nn", "layout", layout);
  if (b_type) keys.add("b_type", name_of(*b_type));
  if (a_block) keys.add("a_block", fmt::format("{}x{}", a_block.outer, a_block.k));
  if (b_block) keys.add("b_block", fmt::format("{}x{}", b_block.outer, b_block.k));
  keys.add_unless(!is_grouped(), "groups", groups);
  keys.add_unless(group_axis != GroupAxis::k, "group_axis", "k");
}

}  // namespace ws
