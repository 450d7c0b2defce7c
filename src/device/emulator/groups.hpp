#pragma once
#include <algorithm>
#include <vector>

namespace ws::emulator {

/// Asynchronous operations that are committed in groups, and that finish only when they are waited for.
template <class Operation>
class Groups {
 public:
  void add(Operation operation) { pending_.emplace_back(committed_, std::move(operation)); }
  void commit() { ++committed_; }
  bool empty() const { return pending_.empty(); }

  /// Finishes all but the last `spared` groups, and what is not yet committed.
  template <class Finish>
  void wait(int spared, const Finish& finish) {
    auto end = pending_.begin();
    for (; end != pending_.end() && end->first < committed_ - spared; ++end) finish(end->second);
    pending_.erase(pending_.begin(), end);
  }

 private:
  std::vector<std::pair<long, Operation>> pending_;
  long committed_ = 0;
};

}  // namespace ws::emulator
