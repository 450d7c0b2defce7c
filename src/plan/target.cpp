#include "plan/target.hpp"

#include <algorithm>
#include <cstdlib>

#include "problem/operands.hpp"
#include "support/error.hpp"
#include "support/text.hpp"

namespace ws {
namespace {

constexpr int kReserved = 1024;  ///< bytes of shared memory that the driver adds to each block

struct KnownTarget {
  std::string_view word;
  Target target;
};

const std::vector<KnownTarget>& known_targets() {
  constexpr int kKiB = 1024;
  constexpr i64 kMiB = 1 << 20;
  static const std::vector<KnownTarget> targets{
      {"h100", {"NVIDIA H100 80GB HBM3", 90, 132, 227 * kKiB, 50 * kMiB, 1.98, 3352}},
      {"h200", {"NVIDIA H200", 90, 132, 227 * kKiB, 60 * kMiB, 1.98, 4814}},
      {"a100", {"NVIDIA A100-SXM4-80GB", 80, 108, 163 * kKiB, 40 * kMiB, 1.41, 2039}},
      {"a10", {"NVIDIA A10", 86, 72, 99 * kKiB, 6 * kMiB, 1.695, 600}},
      {"l40s", {"NVIDIA L40S", 89, 142, 99 * kKiB, 96 * kMiB, 2.52, 864}},
      {"t4", {"Tesla T4", 75, 40, 64 * kKiB, 4 * kMiB, 1.59, 320}},
      {"b200", {"NVIDIA B200", 100, 148, 227 * kKiB, 126 * kMiB, 1.965, 7672}},
      {"rtx5090", {"NVIDIA GeForce RTX 5090", 120, 170, 99 * kKiB, 96 * kMiB, 2.41, 1792}},
      {"rtx4090", {"NVIDIA GeForce RTX 4090", 89, 128, 99 * kKiB, 72 * kMiB, 2.52, 1008}},
      {"rtx3090", {"NVIDIA GeForce RTX 3090", 86, 82, 99 * kKiB, 6 * kMiB, 1.695, 936}},
      {"l4", {"NVIDIA L4", 89, 58, 99 * kKiB, 48 * kMiB, 2.04, 300}},
      {"b300", {"NVIDIA B300 SXM6 AC", 103, 148, 227 * kKiB, 126 * kMiB, 2.032, 7672}},
      {"orin", {"Orin", 87, 16, 163 * kKiB, 4 * kMiB, 1.3, 205}},
      {"thor", {"NVIDIA Thor", 110, 20, 227 * kKiB, 32 * kMiB, 1.575, 273}},
      {"gb10", {"NVIDIA GB10", 121, 48, 99 * kKiB, 24 * kMiB, 2.418, 273}},
  };
  return targets;
}

/// Multiply-adds of f16 that a multiprocessor's tensor cores do per clock.
double half_rate(int sm) {
  if (sm / 10 == 10 || sm / 10 == 11) return 4096;
  if (sm == 90) return 2048;
  return sm == 80 || sm == 87 ? 1024 : 512;
}

}  // namespace

std::string Target::record_name() const {
  return withheld == 0 ? name : fmt::format("{} on {} multiprocessors", name, multiprocessors);
}

std::string Target::architecture() const { return fmt::format("sm_{}{}", sm, sm == 90 ? "a" : ""); }

std::vector<std::string> Target::runnable_architectures() const {
  constexpr int kOrin = 87;  // NVIDIA's rule of the same major and an earlier minor version leaves out Tegra
  std::vector<std::string> all{architecture()};
  for (int earlier = sm - 1; sm != kOrin && earlier / 10 == sm / 10; --earlier)
    if (earlier != kOrin) all.push_back(fmt::format("sm_{}", earlier));
  return all;
}

int Target::threads_per_multiprocessor() const {
  if (sm == 75) return 1024;
  return sm == 80 || sm == 90 || sm / 10 == 10 ? 2048 : 1536;
}

int Target::active_clusters(int blocks, int resident) const {
  // Multiprocessors come in pairs, so smaller clusters reach them all.
  if (blocks <= 2) return multiprocessors * resident / blocks;
  return int(multiprocessors * quad_share + 1e-6) / blocks * resident;
}

int Target::persistent_clusters(int blocks, int resident, int units) const {
  const int most = std::max(active_clusters(blocks, resident), 1);
  if (units <= most || blocks <= 2) return std::min(units, most);
  // Large clusters often leave the last wave nearly empty. As many waves that are even run at a higher clock.
  return ceil_div(units, ceil_div(units, most));
}

int Target::register_room(int threads, int registers) {
  return 512 / round_up(std::max(registers, 1), 8) * 128 / threads;
}

int Target::resident_blocks(int threads, int registers, int shared_bytes) const {
  return std::max(
      1, std::min({threads_per_multiprocessor() / threads, register_room(threads, registers),
                   (shared_per_block + kReserved) / (shared_bytes + kReserved), threads_per_multiprocessor() / 64}));
}

int Target::shared_bytes_each(int blocks) const { return (shared_per_block + kReserved) / blocks - kReserved; }

double Target::tensor_rate(Type type) const {
  const bool full_f64 = sm == 80 || sm == 90 || sm == 100;
  const double half = half_rate(sm);
  switch (type) {
    case Type::f16: return half;
    case Type::s8:
    case Type::u8: return 2 * half;
    case Type::bf16: return sm >= 80 ? half : 0;
    case Type::tf32: return sm >= 80 ? half / 2 : 0;
    case Type::tf32x3: return sm >= 80 ? half / 6 : 0;
    case Type::f64: return full_f64 ? (sm == 90 ? 128 : 64) : 0;
    case Type::e4m3:
    case Type::e5m2: return sm >= 89 ? 2 * half : 0;
    default: return 0;
  }
}

double Target::scalar_rate(Type type) const {
  if (type == Type::f64) return sm == 80 ? 32 : sm == 90 || sm == 100 ? 64 : 2;
  return sm <= 80 || is_integer(type) ? 64 : 128;
}

double Target::sustained_tflops(Type type) const {
  return 2e-3 * std::max(tensor_rate(type), scalar_rate(type)) * multiprocessors * sustained_ghz();
}

double Target::memory_us(const Problem& problem) const { return 1e-3 * bytes_moved(problem) / sustained_gbps(); }

std::optional<Target> known_model(std::string_view name) {
  for (const KnownTarget& known : known_targets())
    if (known.target.name == name) return known.target;
  return std::nullopt;
}

Target nearest_model(int sm) {
  const auto distance = [&](const KnownTarget& known) { return std::abs(known.target.sm - sm); };
  return std::ranges::min_element(known_targets(), {}, distance)->target;
}

Target parse_target(std::string_view text) {
  const std::string word = lower(text);
  std::vector<std::string> words;
  for (const KnownTarget& known : known_targets()) {
    const std::string architecture = fmt::format("sm_{}", known.target.sm);
    if (word == known.word || word == architecture || word == known.target.architecture()) return known.target;
    words.emplace_back(known.word);
    if (std::find(words.begin(), words.end(), architecture) == words.end()) words.push_back(architecture);
  }
  throw bad_input("unknown target {}. {}", quote(text),
                  suggest(word, std::vector<std::string_view>(words.begin(), words.end())));
}

}  // namespace ws
