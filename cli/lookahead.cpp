#include "lookahead.hpp"

#include <set>

namespace ws::cli {

void Lookahead::prepare(size_t row) {
  if (row >= first_row_ + needed_.size()) start_batch(row);
  if (compilers_) compilers_->wait_for(needed_[row - first_row_], observer_);
}

void Lookahead::start_batch(size_t first_row) {
  constexpr size_t kMostRows = 512, kEnoughForThreads = 256;
  // Other processes hand their kernels over through the cache.
  const bool in_background = !device_.is_emulator() && cache_is_writable();
  const size_t enough = in_background ? Compilers::kMostAhead : kEnoughForThreads;
  std::vector<KernelSource> sources;
  std::set<std::string> seen;
  const auto add = [&](const std::vector<KernelSource>& more) {
    for (const KernelSource& source : more)
      if (seen.insert(source.text).second && !(in_background && device_.loaded(source))) sources.push_back(source);
  };
  first_row_ = first_row;
  needed_.clear();
  for (size_t row = first_row; row < std::min(rows_, first_row + kMostRows) && sources.size() < enough; ++row) {
    observer_.progress("planning", 0, 1);
    try {
      const Work work = work_of_(row);
      if (in_background && !work.second.empty()) add(Checker::sources(work.first));
      add(sources_of(work.second));
    } catch (const Error& error) {
      log_line(error.what());  // the row will meet it again, and report it
    }
    needed_.push_back(sources.size());
  }
  if (in_background) compilers_.emplace(device_.target(), std::move(sources));
  else loaded_ = compile_all(device_, sources, observer_);
}

}  // namespace ws::cli
