// The database as text, for sharing and version control. docs/tuning.md gives the format.
#pragma once
#include <span>

#include "tune/database.hpp"

namespace ws {

constexpr size_t kMaxExportBytes = 256 << 20;

std::string to_text(std::span<const Record> records);

/// Throws InputError, naming the line, unless every record is valid.
std::vector<Record> parse_records(std::string_view bytes);

}  // namespace ws
