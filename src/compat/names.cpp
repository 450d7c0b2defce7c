#include "compat/names.hpp"

#include <algorithm>
#include <map>

#include "problem/types.hpp"

namespace ws::compat {
namespace {

/// After this come the fields that CUTLASS's names have no place for.
constexpr std::string_view kOwnFields = "_ws";

std::string type_in_name(const std::string& flag) { return flag.starts_with("fe") ? flag.substr(1) : flag; }

std::optional<Type> type_of(const std::string& flag) {
  for (int type = 0; type <= int(Type::s32); ++type)
    if (flag_type(Type(type)) == flag) return Type(type);
  return std::nullopt;
}

/// Reads a name from left to right. Whatever fails to match consumes nothing.
class Reader {
 public:
  explicit Reader(std::string_view text) : rest_(text) {}

  bool at_end() const { return rest_.empty(); }
  std::string_view rest() const { return rest_; }

  bool take(std::string_view word) {
    const bool found = rest_.starts_with(word);
    if (found) rest_.remove_prefix(word.size());
    return found;
  }

  /// The first of the words, which are separated by spaces, that comes next; or an empty one.
  std::string one_of(std::string_view words, std::string_view before = "") {
    for (const std::string_view word : split_words(words))
      if (take(fmt::format("{}{}", before, word))) return std::string(word);
    return "";
  }

  std::string type(std::string_view before) {
    const std::string word =
        one_of("f16 bf16 tf32 f32 f64 s8 u8 s32 s4 u4 b1 e4m3 e5m2 e2m1 e2m3 e3m2 cf16 cf32 cf64 void", before);
    return word.starts_with('e') ? "f" + word : word;
  }

  /// 0 if there is none.
  int number(std::string_view before = "") {
    constexpr size_t kMostDigits = 6;
    const size_t end = std::min(rest_.find_first_not_of("0123456789", before.size()), rest_.size());
    if (!rest_.starts_with(before) || end <= before.size() || end > before.size() + kMostDigits) return 0;
    const int value = std::stoi(std::string(rest_.substr(before.size(), end - before.size())));
    rest_.remove_prefix(end);
    return value;
  }

  std::array<int, 3> triple(std::string_view before) { return {number(before), number("x"), number("x")}; }

 private:
  std::string_view rest_;
};

std::string accumulator_of(const std::string& letter) {
  static const std::map<std::string, std::string> types{{"h", "f16"},  {"s", "f32"},  {"d", "f64"},  {"i", "s32"},
                                                        {"c", "cf32"}, {"z", "cf64"}, {"gz", "cf64"}};
  return types.contains(letter) ? types.at(letter) : "";
}

bool read_operation(Reader& reader, Signature& s) {
  if (reader.take("sp")) s.lacking = "sparse operands";
  const std::string word = reader.one_of("gemm fprop dgrad wgrad");
  if (word.empty()) return false;
  if (word != "gemm")
    s.kind = Kind(parse_word("kind", word, kKindNames)),
    s.operation = reader.take("3d") ? Operation::conv3d : Operation::conv2d;
  if (!reader.one_of("_planar_complex_array _planar_complex").empty()) s.lacking = "complex types";
  if (!reader.one_of("_grouped _gaussian").empty()) s.lacking = "grouped and Gaussian products";
  return true;
}

bool read_matrix_layouts(Reader& reader, Signature& s, bool three) {
  std::string_view before = "_";
  for (std::string* layout : {&s.a_layout, &s.b_layout, &s.c_layout}) {
    const std::string letter =
        layout == &s.c_layout && !three ? "n" : reader.one_of("n t c h", std::exchange(before, ""));
    if (letter.empty()) return false;
    *layout = letter == "n" || letter == "c" ? "column" : "row";
    if (reader.number() != 0) s.lacking = "interleaved layouts";
  }
  return true;
}

std::string image_layout(const Signature& s, bool channels_last) {
  return s.operation == Operation::conv3d ? (channels_last ? "ndhwc" : "ncdhw") : channels_last ? "nhwc" : "nchw";
}

bool read_2x(Reader& reader, Name& name, std::string& rounding) {
  Signature& s = name.signature;
  Geometry& g = name.geometry;
  Reader ahead = reader;
  s.c = ahead.type("_");
  if (ahead.rest().starts_with('_')) reader = ahead;
  else s.c.clear();
  s.accumulator = accumulator_of(reader.one_of("h s d i c z gz", "_"));
  name.instruction = reader.number();
  rounding = reader.one_of("tf32 f16 bf16 xor and");
  if (s.accumulator.empty() || !read_operation(reader, s)) return false;
  if (s.operation != Operation::gemm)
    name.iterator = reader.one_of("analytic optimized fixed_channels few_channels fixed_stride_dilation", "_");
  s.a = reader.type("_"), s.b = reader.type("_");
  if (s.a.empty()) s.a = s.accumulator;
  if (s.b.empty()) s.b = s.a;
  s.d = s.c = s.c.empty() ? s.accumulator : s.c;

  g.tile = reader.triple("_");
  if (g.tile[2] != 0) {  // a direct depthwise kernel's
    reader.triple("_"), reader.number("x"), g.stages = reader.number("_");
    for (const char* part : {"_filter", "_stride", "_dilation"}) reader.triple(part);
  } else {
    g.tile[2] = reader.number("_"), g.stages = reader.number("x");
  }
  if (g.tile[0] * i64(g.tile[1]) * g.tile[2] == 0) return false;
  if (s.operation == Operation::gemm) return read_matrix_layouts(reader, s, false);
  const std::string layout = reader.one_of("nhwc ndhwc nchw ncdhw nc32hw32 nc64hw64", "_");
  if (layout.size() > 5) s.lacking = "interleaved layouts";
  s.a_layout = s.b_layout = s.c_layout = image_layout(s, !layout.starts_with("nc"));
  reader.take("_unity_stride");
  reader.one_of("single_group multiple_group depthwise", "_");
  return true;
}

bool read_3x(Reader& reader, Name& name, std::string& rounding) {
  Signature& s = name.signature;
  if (!reader.take("_")) return false;
  if (Reader ahead = reader; !ahead.one_of("h s d i").empty() && ahead.triple("")[2] != 0) reader = ahead;
  rounding = reader.one_of("tf32 f16 bf16");
  if (!read_operation(reader, s)) return false;
  std::string layout;
  for (std::string* type : {&s.a, &s.b, &s.accumulator, &s.c, &s.d}) {
    *type = reader.type("_");
    if (type->empty()) return false;
    layout += reader.one_of("nhwc ndhwc nchw ncdhw");
  }
  name.geometry.tile = reader.triple("_"), name.geometry.cluster = reader.triple("_");
  name.geometry.stages = reader.number("_");
  if (name.geometry.tile[2] == 0) return false;
  if (s.operation == Operation::gemm) return read_matrix_layouts(reader, s, true);
  if (layout.find('d') != std::string::npos) s.operation = Operation::conv3d;
  s.a_layout = s.b_layout = s.c_layout = image_layout(s, !layout.starts_with("nc"));
  return true;
}

void resolve_type(Signature& s, bool hopper, const std::string& rounding) {
  const std::optional<Type> input = type_of(s.a), out = type_of(s.d);
  if (s.a.starts_with('c') || s.d.starts_with('c')) s.lacking = "complex types";
  else if (!input || input == Type::s32 || !out) s.lacking = fmt::format("the type {}", out ? s.a : s.d);
  else if (s.a != s.b) s.lacking = fmt::format("products of {} and {}", s.a, s.b);
  if (!s.lacking.empty()) return;
  s.dtype = input != Type::f32 || !s.tensor_cores ? input : hopper || !rounding.empty() ? Type::tf32 : Type::tf32x3;
}

/// As `knob=value`; empty if no knob comes next.
std::string read_own_field(Reader& reader) {
  for (const KnobInfo& knob : kKnobs) {
    if (!reader.take(fmt::format("_{}", knob.name))) continue;
    if (!knob.words.empty())
      return fmt::format("{}={}", knob.name, reader.one_of(fmt::to_string(fmt::join(knob.words, " "))));
    const std::array<int, 3> values = reader.triple("");
    return fmt::format("{}={}", knob.name, fmt::join(values.begin(), std::ranges::find(values, 0), "x"));
  }
  return "";
}

/// The fields that the rest of the name gives, with 1 for those that it leaves out.
Pin exact_pin(Reader& reader, Name& name) {
  const Geometry& g = name.geometry;
  if (reader.take("_rowc")) name.signature.c_layout = "row";
  const std::string tile = fmt::format("tile={}x{}x{},stages={}", g.tile[0], g.tile[1], g.tile[2], g.stages);
  std::string text;
  const std::string load = reader.one_of("matrix im2col halo wgrad", "_");  // Winograd's kernel has none, nor teams
  if (g.hopper)
    text = fmt::format("hopper:{},cluster={}x{}{}", tile, g.cluster[0], g.cluster[1],
                       load.empty() ? "" : fmt::format(",load={},teams={}", load, std::max(g.teams, 1)));
  else if (reader.take("_direct")) text = fmt::format("direct:alignment={}", g.alignment);
  else if (reader.take("_groups_tma")) text = "groups_tma:" + tile;
  else if (const std::string family = reader.one_of("groups stem", "_"); !family.empty())
    text = fmt::format("{}:tile={}", family, fmt::join(g.tile, "x"));
  else text = fmt::format("{}:{},alignment={}", name.signature.tensor_cores ? "mma" : "simt", tile, g.alignment);
  for (std::string field; !(field = read_own_field(reader)).empty();) text += "," + field;
  Pin pin(text);
  const char* ones = pin.has("winograd")            ? "staging"
                     : g.hopper                     ? "swizzle split staging resident"
                     : pin.family() == "groups_tma" ? "split resident"
                     : pin.has("stages")            ? "swizzle split"
                                                    : "split";
  for (const std::string_view field : split_words(ones))
    if (const Knob knob = Knob::parse(field); !pin.has(knob)) pin.set(knob, {1});
  // Only f64 has a choice of instructions.
  if (pin.family() == "mma" && name.signature.accumulator == "f64")
    pin = pin.with("instruction", {16, 8, name.instruction == 1688 ? 8 : 4});
  return pin;
}

std::string own_fields(const Pin& kernel) {
  std::string text;
  const std::string whole = kernel.text();
  for (const std::string_view item : split(std::string_view(whole).substr(whole.find(':') + 1), ',')) {
    const std::vector<std::string_view> sides = split(item, '=');
    if (sides[0] == "load") text += fmt::format("_{}", sides[1]);
    const auto among = [&](std::string_view fields) { return std::ranges::count(split_words(fields), sides[0]) > 0; };
    if (!among("load tile teams cluster stages instruction alignment") &&
        (sides[1] != "1" || among("swap pixels sharers serial passes phases abreast col2im bands")))
      text += fmt::format("_{}{}", sides[0], sides[1]);
  }
  return text;
}

char letter_of(const std::string& layout) { return layout == "row" ? 't' : 'n'; }

std::string spell_3x(const Signature& s, const Pin& k) {
  const bool gemm = s.operation == Operation::gemm;
  const std::string layout = gemm ? "" : s.a_layout;
  return fmt::format(
      "cutlass3x_sm90_tensorop_{}_{}{}_{}{}_{}_{}_{}{}_{}x{}x{}_{}x{}x1_{}{}_align{}_warpspecialized{}_epi_tma{}",
      gemm ? "gemm" : kKindNames[size_t(s.kind)], type_in_name(s.a), layout, type_in_name(s.b), layout, s.accumulator,
      type_in_name(s.c), type_in_name(s.d), layout, k.get("tile", 0, 0), k.get("tile", 0, 1), k.get("tile", 0, 2),
      k.get("cluster", 1, 0), k.get("cluster", 1, 1), k.get("stages", 0),
      gemm ? std::string{'_', letter_of(s.a_layout), letter_of(s.b_layout), letter_of(s.c_layout)} : "",
      16 / bytes_of(s.dtype.value()),
      k.get("teams", 1) == 2  ? "_pingpong"
      : k.get("warps", 4) > 4 ? "_cooperative"
                              : "",
      kOwnFields);
}

std::string spell_2x(const Signature& s, const Pin& k) {
  const bool gemm = s.operation == Operation::gemm, depthwise = !gemm && k.family() == "direct";
  const auto unless_accumulator = [&](const std::string& type) {
    return type == s.accumulator ? "" : "_" + type_in_name(type);
  };
  const std::string operation =
      gemm ? "gemm"
           : fmt::format("{}{}_optimized", kKindNames[size_t(s.kind)], s.operation == Operation::conv3d ? "3d" : "");
  return fmt::format(
      "cutlass_{}{}_{}{}{}{}{}_{}x{}_{}x{}_{}{}_align{}{}{}{}", s.tensor_cores ? "tensorop" : "simt",
      unless_accumulator(s.d),
      s.accumulator == "f64"   ? 'd'
      : s.accumulator == "s32" ? 'i'
                               : 's',
      s.tensor_cores ? fmt::format("168{}", k.get("instruction", 32 / bytes_of(s.dtype.value()), 2)) : "",
      s.a == "f32" && s.dtype == Type::tf32 ? "tf32" : "", operation, unless_accumulator(s.a), k.get("tile", 1, 0),
      k.get("tile", 1, 1), k.get("tile", 1, 2), k.get("stages", 1),
      gemm ? std::string{letter_of(s.a_layout), letter_of(s.b_layout)} : s.a_layout, depthwise ? "_depthwise" : "",
      k.get("alignment", 1), kOwnFields, s.c_layout == "row" ? "_rowc" : "", k.has("swizzle") ? "" : "_" + k.family());
}

}  // namespace

int bits_of(std::string_view type) {
  if (type.starts_with("fe") && type.size() == 5) return 1 + (type[2] - '0') + (type[4] - '0');
  const size_t digits = std::min(type.find_first_of("123456789"), type.size());
  return Reader(type.substr(digits)).number() * (type.starts_with('c') ? 2 : 1);
}

std::string flag_type(Type type) {
  return fmt::format("{}{}", is_fp8(type) ? "f" : "", ws::name_of(type == Type::tf32x3 ? Type::f32 : type));
}

std::optional<Name> parse_name(std::string_view text) {
  Reader reader(text);
  Name name;
  name.geometry.hopper = reader.number("cutlass3x_sm") != 0;
  if (!name.geometry.hopper && !reader.take("cutlass")) return std::nullopt;
  const std::string unit = reader.one_of("simt tensorop wmma_tensorop sptensorop", "_");
  name.signature.tensor_cores = unit != "simt";
  if (unit == "sptensorop") name.signature.lacking = "sparse operands";
  std::string rounding;
  if (unit.empty() || !(name.geometry.hopper ? read_3x : read_2x)(reader, name, rounding)) return std::nullopt;
  name.geometry.alignment = reader.number("_align");
  constexpr std::string_view kSuffixes =
      "stream_k cpasync unspecialized warpspecialized pingpong cooperative fp8_fastaccum epi_tma epi_nosmem 1sm 2sm";
  for (std::string suffix; !(suffix = reader.one_of(kSuffixes, "_")).empty();)
    if (suffix == "pingpong" || suffix == "cooperative") name.geometry.teams = suffix == "pingpong" ? 2 : 1;
  try {
    if (reader.take(kOwnFields)) name.exact = exact_pin(reader, name);
  } catch (const InputError&) {
    return std::nullopt;
  }
  resolve_type(name.signature, name.geometry.hopper, rounding);
  return reader.at_end() ? std::optional(name) : std::nullopt;
}

Signature signature_of(const Problem& problem, bool tensor_cores) {
  if (!problem.multiplies())
    throw bad_input("{} has no name in CUTLASS's style", problem.pool() ? "pooling" : problem.name());
  if (problem.is_quantised_or_grouped()) throw bad_input("a quantised or grouped gemm has no name in CUTLASS's style");
  const Gemm* gemm = problem.gemm();
  Signature s{.operation = gemm                        ? Operation::gemm
                           : problem.conv()->rank == 3 ? Operation::conv3d
                                                       : Operation::conv2d,
              .kind = problem.kind(),
              .tensor_cores = tensor_cores,
              .accumulator = flag_type(accumulator_type(problem.dtype)),
              .dtype = problem.dtype};
  s.a = s.b = flag_type(problem.dtype), s.c = s.d = flag_type(problem.out);
  s.a_layout = s.b_layout = s.c_layout = image_layout(s, gemm || problem.conv()->channels_last);
  if (gemm)
    s.a_layout = gemm->a_transposed ? "column" : "row", s.b_layout = gemm->b_transposed ? "column" : "row",
    s.c_layout = "row";
  return s;
}

bool uses_tensor_cores(const Pin& kernel) { return kernel.family() != "simt" && kernel.family() != "direct"; }

std::string name_of(const Problem& problem, const Pin& kernel) {
  const Signature signature = signature_of(problem, uses_tensor_cores(kernel));
  if (!kernel.has("tile") && kernel.family() != "direct")
    throw bad_input("the result is empty, so there is no kernel to name");
  return spell_name(signature, kernel);
}

std::string spell_name(const Signature& signature, const Pin& kernel) {
  return (kernel.family() == "hopper" ? spell_3x : spell_2x)(signature, kernel) + own_fields(kernel);
}

}  // namespace ws::compat
