// Names come from users' files, and must stay text in whatever opens a report.
#pragma once
#include <string>
#include <string_view>

namespace ws::cli {

/// For HTML and XML, in an element or a quoted attribute. Bytes that are not UTF-8 are replaced.
std::string escape_markup(std::string_view text);

/// One cell. What a spreadsheet would take for a formula gets a ' in front.
std::string csv_text(std::string_view text);

}  // namespace ws::cli
