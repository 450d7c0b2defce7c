#include "measure/operand_set.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "support/error.hpp"

namespace ws {
namespace {

KernelSource data_kernel(const char* name, const char* arguments) {
  return {name, fmt::format("#include \"measure/data.cuh\"\n"
                            "namespace ws::measure {{\n"
                            "WS_KERNEL({0}, {1}, kThreads, 1) {{ run(arguments); }}\n"
                            "}}\n",
                            name, arguments)};
}

Distribution distribution_for(const Problem& problem, const Operand& operand, Data data) {
  if (operand.slot == kMoments || operand.slot == kInputMoments)
    return {measure::Values::uniform, 0.25, 2};  // a variance is never negative
  if (operand.slot == kSecond && problem.b_type() == Type::u4) return {measure::Values::integers, 0, 255};
  if ((operand.slot == kScaleA || operand.slot == kScaleB) && data == Data::normal) {
    const float usual = is_integer(problem.b_type()) ? 1.0F / 64 : 1;
    return {measure::Values::uniform, usual / 2, 3 * usual / 2};
  }
  if (data == Data::integers || is_integer(operand.type)) {
    // Among few values, nearly every window would hold the largest.
    const float reach = data == Data::normal || problem.pool() ? 100 : 2, low = operand.type == Type::u8 ? 0 : -reach;
    return {measure::Values::integers, low, low + 2 * reach};
  }
  const bool weights = operand.slot == kSecond && !problem.norm() && !is_fp8(operand.type);
  return {measure::Values::normal, 0, weights ? 1 / std::sqrt(float(std::max(problem.terms(), 1L))) : 1};
}

/// Usual groups have a half to one and a half shares each, and take all rows. Awkward ones, which go with integer data,
/// include an empty one and leave the last rows out.
std::string random_offsets(const Gemm& op, Data data, u64 seed) {
  const i64 extent = op.group_axis == GroupAxis::m ? op.m : op.k;
  std::mt19937_64 random(seed);
  std::vector<double> ends(op.groups);
  for (double& share : ends) share = std::uniform_real_distribution(0.5, 1.5)(random);
  if (data == Data::integers && op.groups > 1) ends[random() % op.groups] = 0;
  std::partial_sum(ends.begin(), ends.end(), ends.begin());
  const i64 taken = data == Data::integers ? extent - extent / 8 : extent;
  std::vector<int> offsets(op.groups);
  std::ranges::transform(ends, offsets.begin(),
                         [&](double end) { return int(std::lround(end / ends.back() * double(taken))); });
  return {reinterpret_cast<const char*>(offsets.data()), offsets.size() * sizeof(int)};
}

std::vector<Operand> select(const Problem& problem, bool outputs) {
  std::vector<Operand> operands = needed_operands(problem);
  std::erase_if(operands, [&](const Operand& operand) { return operand.is_output != outputs; });
  return operands;
}

}  // namespace

OperandSet::OperandSet(Device& device, Queue& queue, std::vector<Operand> operands, int align)
    : operands_(std::move(operands)) {
  size_t end = 0;
  for (const Operand& operand : operands_) {
    const size_t skew = align < 16 ? std::max(align, bytes_of(operand.type)) : 0;
    addresses_[operand.slot] = round_up<size_t>(end, 1024) + kGuardBytes + skew;
    end = addresses_[operand.slot] + operand.span_bytes() + kGuardBytes;
  }
  buffer_ = Buffer(device, end);
  for (const Operand& operand : operands_) addresses_[operand.slot] += buffer_.address();
  poison(queue);
}

OperandSet OperandSet::as(std::vector<Operand> operands, const Addresses& addresses, const OperandSet* other) const {
  OperandSet set = *this;
  set.operands_ = std::move(operands);
  set.addresses_ = addresses;
  if (other != nullptr) set.other_ = other->buffer_;
  return set;
}

std::vector<Region> OperandSet::regions() const { return {buffer_.region(), other_.region()}; }

void OperandSet::poison(Queue& queue) const { queue.set(buffer_.address(), expected::kPoison, buffer_.bytes()); }

std::vector<KernelSource> DataKernels::sources() {
  return {data_kernel("fill", "FillArguments"), data_kernel("compare", "CompareArguments")};
}

DataKernels::DataKernels(Device& device, Queue& queue)
    : device_(device),
      queue_(queue),
      fill_(device.kernel(sources()[0])),
      compare_(device.kernel(sources()[1])),
      tallies_(device,
               (1 + measuring_grid(device, INT32_MAX).blocks * measure::kThreads) * sizeof(measure::Mismatches)) {}

void DataKernels::fill(const OperandSet& set, const Problem& problem, Data data, u64 seed) const {
  for (const Operand& operand : set.operands()) {
    const Address address = set.addresses()[operand.slot];
    if (operand.slot == kOffsets) queue_.upload(address, random_offsets(*problem.gemm(), data, seed));
    else if (!operand.is_output)
      fill(set, operand, distribution_for(problem, operand, data), seed * kSlots + operand.slot);
    if (operand.slot != kScaleB || !is_half(operand.type)) continue;
    const Distribution zero_points{measure::Values::integers, 0, 15};
    launch(set, {.to = address + 2,
                 .count = operand.span() / 2,
                 .seed = seed,
                 .type = operand.type,
                 .distribution = zero_points,
                 .stride = 2});
  }
}

void DataKernels::fill(const OperandSet& set, const Operand& operand, const Distribution& distribution,
                       u64 seed) const {
  launch(set, {set.addresses()[operand.slot], operand.span(), seed, operand.type, distribution,
               operand.shape.empty() ? 1 : std::max(operand.shape.back(), 1L)});
}

void DataKernels::launch(const OperandSet& set, measure::FillArguments args) const {
  const Region region = set.region();
  device_.launch({*fill_, measuring_grid(device_, args.count), &args, {&region, 1}, queue_.stream()});
}

DataKernels::Mismatches DataKernels::compare(const Operand& operand, const OperandSet& got, const OperandSet& low,
                                             const OperandSet& high) const {
  const i64 guard = i64(OperandSet::kGuardBytes) / bytes_of(operand.type);
  const auto start = [&](const OperandSet& set) { return set.addresses()[operand.slot] - OperandSet::kGuardBytes; };
  measure::CompareArguments args{start(got),  start(low), start(high), tallies_.address(), operand.span() + 2 * guard,
                                 operand.type};
  const Grid grid = measuring_grid(device_, args.count);
  const std::array regions{got.region(), low.region(), high.region(), tallies_.region()};
  queue_.set(tallies_.address(), 0, sizeof(u32));
  device_.launch({*compare_, grid, &args, regions, queue_.stream()});
  Mismatches total{0, INT64_MAX};
  if (queue_.download(tallies_.address(), sizeof(u32)) == std::string(sizeof(u32), '\0')) return total;

  const std::string tallies = queue_.download(tallies_.address() + sizeof(measure::Mismatches),
                                              grid.blocks * grid.threads * sizeof(measure::Mismatches));
  for (size_t at = 0; at < tallies.size(); at += sizeof(measure::Mismatches)) {
    measure::Mismatches tally;
    std::memcpy(&tally, &tallies[at], sizeof(tally));
    if (tally.count > 0) total = {total.count + tally.count, std::min(total.first, tally.first - guard)};
  }
  return total;
}

double mean_square(const Problem& problem, const Operand& operand, Data data) {
  const Distribution d = distribution_for(problem, operand, data);  // about zero
  return d.values == measure::Values::integers ? d.second * (d.second + 1.0) / 3 : double(d.second) * d.second;
}

double mean_square(Queue& queue, const OperandSet& set, Slot slot) {
  constexpr i64 kSample = 1 << 18;
  const Operand& operand = *find_operand(set.operands(), slot);
  const i64 count = std::min(operand.elements(), kSample), element = bytes_of(operand.type);
  if (count == 0) return 0;
  const std::string bytes = queue.download(set.addresses()[slot], count * element);
  double sum = 0;
  for (i64 i = 0; i < count; ++i) {
    u64 bits = 0;
    std::memcpy(&bits, &bytes[i * element], element);
    sum += std::pow(from_bits(operand.type, bits), 2);
  }
  return sum / double(count);
}

Grid measuring_grid(const Device& device, i64 items) {
  const i64 most = device.is_emulator() ? 1 : 16 * device.target().multiprocessors;
  return {std::clamp(ceil_div<i64>(items, measure::kThreads), 1L, most), measure::kThreads};
}

std::vector<Operand> outputs_of(const Problem& problem) { return select(problem, true); }
std::vector<Operand> inputs_of(const Problem& problem) { return select(problem, false); }

}  // namespace ws
