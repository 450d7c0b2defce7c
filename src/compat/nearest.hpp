// From what a CUTLASS name aims at to one of warpsmith's configurations.
#pragma once
#include "compat/names.hpp"

namespace ws::compat {

/// The pin for a text that is either a whole name of that style or a pin of warpsmith's own.
Pin pin_for(const Request& request, std::string_view text);

/// The legal candidate that is nearest to the name, with the fields that the request pins.
/// Throws InputError, with the reasons, if there is none.
Candidate nearest(const Request& request, const Name& name);

/// The candidates that the families offer by themselves, and those of this geometry, whose free sizes take every
/// usual value. Cheapest first, and on tensor cores or off them as asked.
std::vector<Candidate> candidates_around(const Request& request, const Geometry& geometry, bool tensor_cores);

}  // namespace ws::compat
