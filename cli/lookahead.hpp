// Compiles the kernels of later rows while the device works on earlier ones.
#pragma once
#include "precompile.hpp"

namespace ws::cli {

class Lookahead {
 public:
  /// The problem that a row runs, and its candidates: none if the row needs no work.
  using Work = std::pair<Problem, std::vector<Candidate>>;

  Lookahead(Device& device, size_t rows, std::function<Work(size_t row)> work_of, Observer& observer)
      : device_(device), rows_(rows), work_of_(std::move(work_of)), observer_(observer) {}

  /// Returns once the row's kernels are compiled. Rows come in order.
  void prepare(size_t row);

 private:
  void start_batch(size_t first_row);

  Device& device_;
  size_t rows_;
  std::function<Work(size_t row)> work_of_;
  Observer& observer_;
  size_t first_row_ = 0;
  std::vector<size_t> needed_;  ///< for each row of the batch, how many of its kernels
  std::optional<Compilers> compilers_;
  std::vector<std::shared_ptr<const Kernel>> loaded_;
};

}  // namespace ws::cli
