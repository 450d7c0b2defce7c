#include "problem/workload.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <regex>

#include "problem/ranges.hpp"
#include "problem/text.hpp"
#include "support/encoding.hpp"
#include "support/error.hpp"
#include "support/table_file.hpp"

namespace ws {
namespace {

struct Header {
  std::vector<std::string> columns;  ///< in lower case; empty for one that is ignored
  char separator = ',';
  size_t next_line = 0;
  std::string_view body;
};

std::vector<std::string> column_names(const TableRow& row) {
  std::vector<std::string> names;
  names.reserve(row.cells.size());
  for (const std::string& cell : row.cells) names.push_back(lower(cell));
  return names;
}

bool contains(const std::vector<std::string>& names, std::string_view name) {
  return std::find(names.begin(), names.end(), name) != names.end();
}

/// The header is the first line with an op column, under any separator. What is above it is a title.
Header find_header(std::string_view text) {
  for (size_t line = 1; !text.empty(); ++line) {
    const std::string_view piece = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(piece.size() + 1, text.size()));
    if (piece.size() > kMaxLineBytes)
      throw bad_input("line {} has {} characters, over the limit of {}", line, piece.size(), kMaxLineBytes);
    if (lower(piece).find("op") == std::string::npos || std::ranges::count(piece, '"') % 2 != 0) continue;
    for (const char separator : {',', ';', '\t', '|'}) {
      std::vector<std::string> names;
      for_each_row(piece, separator, line, [&](const TableRow& row) {
        if (!row.is_comment) names = column_names(row);
      });
      if (contains(names, "op")) return {names, separator, line + 1, text};
    }
  }
  throw bad_input("no header found. A workload starts with a line such as: name,op,dtype,m,n,k");
}

/// The key that a column such as stride_w, h_pad or batch_size gives a part or another spelling of, if there is one.
std::string_view key_within(std::string_view column) {
  static const auto keys = split_words("stride pad dilation upsample groups batch layout epilogue alpha beta dtype");
  if (column.starts_with('_') || column.find("note") != std::string_view::npos) return {};
  for (const std::string_view key : keys) {
    const size_t at = column.find(key);
    if (at == 0 || (at != std::string_view::npos && (column[at - 1] < 'a' || column[at - 1] > 'z'))) return key;
  }
  return {};
}

void drop_extra_columns(std::vector<std::string>& columns) {
  std::vector<std::string_view> keys{"name", "op", "dtype", "count"};
  keys.insert(keys.end(), problem_keys().begin(), problem_keys().end());
  for (std::string& column : columns) {
    if (column.starts_with("strides_") || std::find(keys.begin(), keys.end(), column) != keys.end()) {
      if (std::count(columns.begin(), columns.end(), column) > 1)
        throw bad_input("there are two {} columns. Keep one.", column);
      continue;
    }
    // Ignoring a column such as padding or stride_h would quietly give another problem.
    std::string_view near = nearest_word(column, keys);
    for (const std::string_view key : keys)
      if (near.empty() && key.size() >= 3 && column.starts_with(key) && key != "name") near = key;
    if (!near.empty() && !column.starts_with('_') && near != "name" && !contains(columns, near))
      throw bad_input("column {} is not a key. Did you mean {}? To keep it as a note, start its name with _.",
                      quote(column), near);
    if (const std::string_view key = key_within(column); !key.empty())
      throw bad_input(
          "column {} is not a key, and leaving it out could give another problem. Put its values in {}{}. To keep it "
          "as "
          "a note, start its name with _.",
          quote(column), key, key == "stride" || key == "pad" || key == "dilation" ? ", as in 2x1 for h and w" : "");
    if (!column.empty() && !column.starts_with('_'))
      warn(fmt::format("ignoring column {}, which is not a key", quote(column)));
    column.clear();
  }
  if (!contains(columns, "dtype")) throw bad_input("the header has no dtype column. Add one, with values such as f16.");
}

/// Undoes what spreadsheets do to numbers: 32.0, 1,024 and, beside semicolons, 0,5.
std::string plain_number(const std::string& column, std::string cell, char separator) {
  constexpr size_t kLongest = 32;
  if (cell.size() > kLongest || cell.find_first_of(".,' ") == std::string::npos) return cell;
  if (column == "alpha" || column == "beta" || column == "eps" || column == "count") {
    static const std::regex decimal_comma(R"([-+]?(0,\d+|\d+,(\d\d?|\d{4,})))");
    if (std::regex_match(cell, decimal_comma)) std::replace(cell.begin(), cell.end(), ',', '.');
    return cell;
  }
  // 1.000 is a thousand in much of the world, so it is left for the parser to refuse.
  static const std::regex whole(R"((-?\d+)[.,](00?|0{4,}))"), grouped(R"([1-9]\d{0,2}([,' ]\d{3})+(\.00?)?)");
  std::smatch match;
  if (std::regex_match(cell, match, whole)) return match[1];
  if (!std::regex_match(cell, grouped) || (separator == ';' && cell.ends_with(",000"))) return cell;
  cell.erase(std::min(cell.find('.'), cell.size()));
  std::erase_if(cell, [](char c) { return c < '0'; });
  return cell;
}

/// Rows with their ranges expanded, within the limits.
struct Expansion {
  std::vector<Row> rows;
  size_t text_bytes = 0;

  /// A row without a name is named by its problem.
  void add(const Row& row, const ProblemWords& words) {
    for_each_combination(words.keys, [&](const RangePoint& point) {
      if (rows.size() + point.remaining > kMaxRows)
        throw bad_input("there are over {} rows. Split the file.", kMaxRows);
      size_t bytes = row.name.size();
      for (const auto& key : point.keys) bytes += key.second.size();
      if (text_bytes + bytes * point.remaining > kMaxExpandedBytes)
        throw bad_input("with the ranges written out, names and values are over the limit of {}. Shorten them.",
                        format_bytes(kMaxExpandedBytes));
      text_bytes += bytes;
      Row& added = rows.emplace_back(row);
      added.problem = make_problem(words.op, words.dtype, point.keys);
      if (row.name.empty()) added.name = to_text(added.problem);
      else if (!point.label.empty()) added.name += "@" + point.label;
    });
  }
};

/// A spreadsheet's scientific format keeps three digits, so it writes 4096 as 4.10E+03.
void refuse_rounded_size(const std::string& column, const std::string& cell) {
  static const std::regex rounded(R"(\d\.\d\dE\+0[3-9])");
  if (cell.size() == 8 && column != "alpha" && column != "beta" && column != "count" && std::regex_match(cell, rounded))
    throw bad_input("{}={} may have been rounded by a spreadsheet. Save the column with all its digits.", column, cell);
}

void add_row(Expansion& expansion, const Header& header, const TableRow& source) {
  Row row{.name = fmt::format("line{}", source.line)};
  ProblemWords words;
  for (size_t i = 0; i < source.cells.size(); ++i) {
    const std::string& cell = source.cells[i];
    if (cell.empty()) continue;
    if (i >= header.columns.size())
      throw bad_input("cell {} ({}) lies past the header's {} columns. Put a value that holds a separator in quotes.",
                      i + 1, quote(cell), header.columns.size());
    const std::string& column = header.columns[i];
    if (column == "name") row.name = cell;
    if (column == "name" || column.empty()) continue;
    refuse_rounded_size(column, cell);
    const std::string value = plain_number(column, lower(cell), header.separator);
    if (column == "op") words.op = value;
    else if (column == "dtype") words.dtype = value;
    else if (column == "count") row.count = parse_real("count", value);
    else words.keys.emplace_back(column, value);
  }
  if (row.count < 0) throw bad_input("count={} is negative. It is the row's weight in totals.", row.count);
  expansion.add(row, words);
}

/// Whether a row starts with #, and has no problem in it. A spreadsheet puts quotes round a comment with a comma.
bool is_remark(const Header& header, const TableRow& row) {
  const auto first = std::ranges::find_if_not(row.cells, &std::string::empty);
  if (!first->starts_with('#')) return false;
  const size_t op = std::ranges::find(header.columns, "op") - header.columns.begin();
  if (op >= row.cells.size() || row.cells[op].starts_with('#')) return true;
  const auto is_size = [](const std::string& cell) {
    return !cell.empty() && cell.find_first_not_of("0123456789") == std::string::npos;
  };
  return !looks_like_problem(row.cells[op]) && std::none_of(first, row.cells.end(), is_size);
}

}  // namespace

std::vector<Row> parse_workload(std::string_view bytes) {
  const std::string text = decode_text(bytes);
  Header header = find_header(text);
  const std::vector<std::string> as_written = header.columns;
  drop_extra_columns(header.columns);
  Expansion expansion;
  size_t commented_rows = 0;
  size_t first_commented = 0;
  for_each_row(header.body, header.separator, header.next_line, [&](const TableRow& source) {
    if (is_remark(header, source) || column_names(source) == as_written) return;  // joined files repeat the header
    if (source.is_comment) {
      if (commented_rows++ == 0) first_commented = source.line;
      return;
    }
    try {
      add_row(expansion, header, source);
    } catch (const InputError& error) {
      throw bad_input("line {}: {}", source.line, error.what());
    }
  });
  if (commented_rows > 0)
    warn(fmt::format("leaving out {} commented out with #, from line {}. A name that starts with # needs quotes.",
                     counted(commented_rows, "row"), first_commented));
  if (expansion.rows.empty()) throw bad_input("there are no rows under the header");
  return std::move(expansion.rows);
}

std::string to_workload(std::span<const Row> rows) {
  std::vector<std::string> columns{"name", "op", "dtype"};
  std::vector<std::map<std::string, std::string>> cells;
  for (const Row& row : rows) {
    const ProblemWords words = split_problem(to_text(row.problem));
    cells.push_back({{"name", row.name}, {"op", words.op}, {"dtype", words.dtype}});
    for (const auto& [key, value] : words.keys) {
      if (!contains(columns, key)) columns.push_back(key);
      cells.back()[key] = value;
    }
  }
  std::string text = fmt::format("{}\n", fmt::join(columns, ","));
  for (auto& row : cells)
    for (const std::string& column : columns) text += row[column] + (&column == &columns.back() ? '\n' : ',');
  return text;
}

std::vector<Row> read_rows(const std::string& what) {
  if (std::error_code ignored; !looks_like_problem(what) || fs::exists(what, ignored)) return read_workload(what);
  Expansion expansion;
  expansion.add({}, split_problem(what));
  return std::move(expansion.rows);
}

std::vector<Row> read_workload(const fs::path& path) {
  const std::string bytes = read_file(path, kMaxWorkloadBytes);
  try {
    std::vector<Row> rows = parse_workload(bytes);
    for (Row& row : rows) row.workload = path.stem().string();
    return rows;
  } catch (const InputError& error) {
    throw bad_input("{}: {}", path.string(), error.what());
  }
}

}  // namespace ws
