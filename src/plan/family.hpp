// A family of kernels, from its knobs and two functions on its own type of option.
#pragma once
#include <fmt/ranges.h>

#include "plan/strategy.hpp"

namespace ws {

/// The options that a search has found, and why there are not more. An option has a member `estimate`.
template <class Option>
struct Found {
  std::vector<Option> options;
  std::vector<std::string> refusals;
};

template <class Option>
class Family : public KernelFamily {
 public:
  /// A knob that a pin may give, and an option's value for it. One with no value is left out of the option's name.
  struct Field {
    Knob knob;
    KnobValue (*of)(const Option&);
  };
  using Search = Found<Option> (*)(const Request&);
  using Emit = void (*)(const Request&, const Option&, RecipeBuilder&);
  using Applies = bool (*)(const Problem&);

  /// Several families may share a name, if `applies` or their fields tell them apart.
  Family(std::string_view name, std::vector<Field> fields, Search search, Emit emit, Applies applies = nullptr)
      : name_(name), fields_(std::move(fields)), search_(search), emit_(emit), applies_(applies) {
    for (const Field& field : fields_) knobs_.push_back(field.knob);
  }

  std::string_view name() const final { return name_; }

  Proposal enumerate(const Request& request, const Planner& /*planner*/) const final {
    if (applies_ != nullptr && !applies_(request.problem)) return {};
    if (const auto knob = request.pin.knob_outside(knobs_)) {
      std::vector<std::string_view> own(knobs_.size());
      std::ranges::transform(knobs_, own.begin(), [](Knob each) { return kKnobs[each.index()].name; });
      return {.refusals = {fmt::format("has no field {}; its fields are {}", *knob, fmt::join(own, " "))}};
    }
    Found<Option> found = search_(request);
    Proposal proposal{.refusals = std::move(found.refusals)};
    if (found.options.empty()) return proposal;
    const auto shared = std::make_shared<const Request>(request);
    proposal.candidates.reserve(found.options.size());
    for (const Option& option : found.options) {
      Candidate& candidate =
          proposal.candidates.emplace_back(Candidate{this, shared, Pin::of_family(name_), option.estimate, option});
      for (const Field& field : fields_) candidate.knobs.set(field.knob, field.of(option));
    }
    return proposal;
  }

  void emit(const Candidate& candidate, RecipeBuilder& builder) const final {
    emit_(*candidate.request, std::any_cast<const Option&>(candidate.option), builder);
  }

 private:
  std::string_view name_;
  std::vector<Field> fields_;
  std::vector<Knob> knobs_;
  Search search_;
  Emit emit_;
  Applies applies_;
};

}  // namespace ws
