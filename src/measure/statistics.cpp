#include "measure/statistics.hpp"

#include <algorithm>
#include <cmath>
#include <span>
#include <utility>

namespace ws {
namespace {

using expected::Bounded;
using measure::Quantity;

double read_host(Type type, Address base, i64 index) {
  u64 bits = 0;
  std::memcpy(&bits, reinterpret_cast<const char*>(base) + index * bytes_of(type), bytes_of(type));
  return from_bits(type, bits);
}

}  // namespace

expected::NormRules norm_rules_for(const Problem& problem) {
  const Norm& op = *problem.norm();
  return {.epsilon = expected::Rules{problem.dtype}.epsilon(),
          .terms = double(op.moments == Norm::Moments::given ? op.shared_extents()[4] : op.terms()),
          .is_centred = op.kind != Norm::Kind::rms && op.kind != Norm::Kind::l2,
          .is_l2 = op.kind == Norm::Kind::l2,
          .eps = op.eps};
}

KernelSource statistics_source() {
  return {"statistics",
          "#include \"measure/statistics.cuh\"\n"
          "namespace ws::measure {\n"
          "WS_KERNEL(statistics, StatisticsArguments, kThreads, 1) { StatisticsKernel(arguments).run(); }\n"
          "}\n"};
}

measure::Tensor tensor_of(const OperandSet& set, const Operand& operand) {
  measure::Tensor tensor{set.addresses()[operand.slot]};
  std::ranges::copy(operand.steps, tensor.strides);
  return tensor;
}

std::vector<expected::SetStatistics> Statistician::of_sets() const {
  Source source = norm_source();
  const List x = find(source, Quantity::x);
  std::vector<expected::SetStatistics> sets(x.size());
  for (size_t i = 0; i < sets.size(); ++i) sets[i].x = x[i];
  if (!problem_.norm()->is_gradient) return sets;
  if (const Operand* weight = find_operand(inputs_.operands(), kNormWeight)) {
    source.terms.weight = tensor_of(inputs_, *weight);
    source.terms.weight_type = weight->type;
  }
  const List dy = find(source, Quantity::dy), product = find(source, Quantity::product, x);
  for (size_t i = 0; i < sets.size(); ++i) sets[i] = {x[i], dy[i], product[i]};
  return sets;
}

void Statistician::expect_moments(const OperandSet& outputs, const Edges& edges) const {
  const Operand& result = outputs.operands()[0];
  const Measure measure = problem_.measure();
  Source source{{.x = tensor_of(outputs, result), .dy = tensor_of(outputs, result), .type = result.type},
                {inputs_.region(), outputs.region()}};
  measure::Terms& terms = source.terms;
  if (!problem_.ends_in_moments() || measure == Measure::joint) {
    const Operand& x = find_operand(inputs_.operands(), measure == Measure::joint ? "norm_x" : "x");
    terms.x = tensor_of(inputs_, x);
    terms.type = x.type;
  }
  const Five& shape = result.extents;
  const Five box{problem_.measures_batch() ? shape[0] : 1, shape[1], shape[2], shape[3], 1};
  std::ranges::copy(shape, terms.shape);
  std::ranges::copy(box, terms.box);
  std::ranges::copy(box, terms.x_box);
  const expected::NormRules rules = terms.rules = {expected::Rules{problem_.dtype}.epsilon(), double(terms.in_set())};

  const List x = find(source, Quantity::x);
  const List dy = measure == Measure::joint ? find(source, Quantity::dy) : List();
  const List covariance = measure == Measure::joint ? find(source, Quantity::covariance, x) : List();
  upload(edges, kMoments, [&](size_t index) -> Bounded {
    const size_t set = index / size_t(measure), number = index % size_t(measure);
    if (measure == Measure::sums) return {rules.terms * x[set].mean, rules.terms * rules.plain_mean(x[set]).error};
    if (number < 2) return number == 0 ? rules.mean(x[set]) : rules.variance(x[set]);
    if (number == 2) return std::isnan(dy[set].variance) ? Bounded{dy[set].variance} : rules.plain_mean(dy[set]);
    return rules.covariance(covariance[set].mean, x[set], dy[set]);
  });
}

void Statistician::expect_affine_gradients(const Edges& edges) const {
  // A kernel takes the normalised x from a pivot, which is one of its values, and those are nearly all within this.
  constexpr double kDeviations = 4;
  Source source = norm_source();
  const List x = find(source, Quantity::x);
  std::copy_n(source.terms.shape, 4, source.terms.box);
  source.terms.box[4] = 1;
  const List dy = find(source, Quantity::dy), product = find(source, Quantity::product, x);
  const List inherited = find(source, Quantity::product_error, x);
  const expected::NormRules rules{source.terms.rules.epsilon, double(source.terms.in_set())};
  const auto pixels = double(problem_.norm()->n * problem_.norm()->pixels());
  upload(edges, kNormBiasGradient, [&](size_t c) {
    return Bounded{pixels * dy[c].mean, pixels * rules.plain_mean(dy[c]).error};
  });
  upload(edges, kNormWeightGradient, [&](size_t c) {
    const double own = rules.plain_mean(product[c]).error + kDeviations * rules.plain_mean(dy[c]).error;
    return Bounded{pixels * product[c].mean, pixels * (own + inherited[c].mean)};
  });
}

Statistician::Source Statistician::norm_source() const {
  const Norm& op = *problem_.norm();
  const bool is_given = op.moments == Norm::Moments::given;
  const Operand& x = find_operand(inputs_.operands(), is_given ? "moments" : "x");
  measure::Terms terms{.x = tensor_of(inputs_, x),
                       .dy = tensor_of(inputs_, inputs_.operands()[kFirst]),
                       .type = x.type,
                       .are_moments = is_given,
                       .rules = norm_rules_for(problem_)};
  Five shape = x.extents, box = op.shared_extents();
  if (is_given) {
    terms.number_stride = std::exchange(terms.x.strides[4], x.steps[3]);
    shape = {x.extents[0], 1, 1, 1, op.c};
    box = {1, 1, 1, 1, box[4]};
  }
  std::ranges::copy(shape, terms.shape);
  std::ranges::copy(box, terms.box);
  std::ranges::copy(box, terms.x_box);
  return {terms, {inputs_.region()}};
}

Statistician::List Statistician::find(Source source, Quantity quantity, const List& of_x) const {
  if (std::ranges::count(source.terms.shape, 0) > 0) return {};
  source.terms.quantity = quantity;
  return device_ ? by_kernel(std::move(source), of_x) : on_host(std::move(source), of_x);
}

Statistician::List Statistician::on_host(Source source, const List& of_x) const {
  measure::Terms& terms = source.terms;
  std::vector<std::string> copies;
  copies.reserve(source.regions.size());
  for (const Region& region : source.regions) copies.push_back(queue_.download(region.address, region.bytes));
  for (Address* address : {&terms.x.address, &terms.dy.address, &terms.weight.address}) {
    const auto holds = [&](const Region& region) { return *address - region.address < region.bytes; };
    if (const auto found = std::ranges::find_if(source.regions, holds); found != source.regions.end())
      *address += reinterpret_cast<Address>(copies[found - source.regions.begin()].data()) - found->address;
  }
  terms.x_statistics = reinterpret_cast<Address>(of_x.data());

  const bool is_centred = terms.rules.is_centred || terms.quantity != Quantity::x;
  List sets(terms.sets()), parts(terms.in_set());
  for (size_t set = 0; set < sets.size(); ++set) {
    auto& [mean, variance] = sets[set];
    for (size_t i = 0; i < parts.size(); ++i) parts[i] = terms.at(i64(set), i64(i), read_host);
    // The second round takes up the first one's error, which f64 results would show.
    for (int round = 0; is_centred && round < 2 && std::isfinite(mean); ++round) {
      double rest = 0;
      for (const expected::Statistics& part : parts) rest += part.mean - mean;
      mean += rest / double(parts.size());
    }
    // The squares of a few distinct values round alike, so in f64 their errors would grow with the count, not its root.
    long double squares = 0;
    for (const expected::Statistics& part : parts) squares += part.variance + (part.mean - mean) * (part.mean - mean);
    variance = double(squares / parts.size());
  }
  return sets;
}

Statistician::List Statistician::by_kernel(Source source, const List& of_x) const {
  const i64 slices = ceil_div(source.terms.in_set(), measure::kSliceTerms);
  List sets(source.terms.sets());
  const size_t bytes = sets.size() * sizeof(expected::Statistics);
  const Buffer buffer(*device_, slices * bytes + of_x.size() * sizeof(expected::Statistics));
  measure::StatisticsArguments args{.terms = source.terms, .slices = buffer.address()};
  args.terms.x_statistics = buffer.address() + slices * bytes;
  if (!of_x.empty())
    queue_.upload(args.terms.x_statistics, {reinterpret_cast<const char*>(of_x.data()), std::span(of_x).size_bytes()});
  source.regions.push_back(buffer.region());
  for (const bool joins : {false, true}) {
    args.joins = joins;
    device_->launch({*device_->kernel(statistics_source()),
                     measuring_grid(*device_, i64(sets.size()) * (joins ? 1 : slices)), &args, source.regions,
                     queue_.stream()});
  }
  std::memcpy(sets.data(), queue_.download(buffer.address(), bytes).data(), bytes);
  return sets;
}

void Statistician::upload(const Edges& edges, Slot slot, const std::function<Bounded(size_t)>& value) const {
  const Operand& operand = *find_operand(edges.low.operands(), slot);
  upload_edges(queue_, edges, operand,
               [&](size_t index, int side) { return expected::moment_edge(operand.type, value(index), side); });
}

}  // namespace ws
