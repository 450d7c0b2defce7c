// Ray and the model's training are Python's, so the command hands that work to the warpsmith package.
#pragma once
#include <functional>

#include "terminal.hpp"

namespace ws::cli {

/// Runs `python -m warpsmith.MODULE` with `request` on its stdin. It answers with one JSON object a line; one with
/// the key `fatal` is thrown as Error.
void ask_python(const std::string& module, const Json& request, const std::function<void(const Json&)>& on_answer);

}  // namespace ws::cli
