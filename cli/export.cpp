// export: a workload's kernels as a bundle that needs only the driver.
#include "bundle/bundle.hpp"
#include "bundle_folder.hpp"
#include "commands.hpp"
#include "jit/sources.hpp"
#include "precompile.hpp"
#include "problem/text.hpp"
#include "report.hpp"
#include "support/hash.hpp"

namespace ws {
/// The files of runtime/, and under their folders all that those include.
std::span<const EmbeddedFile> runtime_files();
}  // namespace ws

namespace ws::cli {
namespace {

/// The name is written into C and CMake source, and names a header, so it must be a plain identifier.
std::string bundle_name(const Settings& settings, const fs::path& folder) {
  std::string name = settings.name.empty() ? lower(folder.filename().string()) : settings.name;
  if (settings.name.empty())
    std::replace_if(
        name.begin(), name.end(), [](char c) { return c == '-' || c == '.' || c == ' '; }, '_');
  if (name.empty() || name.size() > 64 || name[0] < 'a' || name == "cuda" || name == "warpsmith" ||
      name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") != std::string::npos)
    throw bad_input("{} cannot start the bundle's C names. Give --name a word of a-z, 0-9 and _, such as resnet50.",
                    quote(name));
  return name;
}

/// Puts the data files into the library. It changes whenever they do, so that a build notices.
std::string contents_source(const Bundle::Files& files) {
  std::string blocks, lookups;
  int index = 0;
  for (const auto& [file, bytes] : files) {
    blocks += fmt::format(
        "asm(\".pushsection .rodata; .globl file{0}; .hidden file{0}; file{0}: .incbin \\\"{1}\\\"; .popsection\");\n"
        "extern \"C\" const char file{0}[];  // {2:016x}\n",
        index, file, short_hash(bytes));
    lookups += fmt::format("  if (name == \"{}\") return {{file{}, {}}};\n", file, index++, bytes.size());
  }
  return fmt::format(
      "#include <string_view>\n\n{}\nstd::string_view bundled_file(std::string_view name) {{\n{}  return {{}};\n}}\n",
      blocks, lookups);
}

void add_sources(Bundle::Files& files, const std::string& name) {
  files["contents.cpp"] = contents_source(Bundle::Files(files));
  for (const auto& [path, text] : runtime_files()) {
    if (path.find('/') != std::string_view::npos) files[fmt::format("runtime/{}", path)] = text;
    else
      files[replace_all(path, "mybundle", name)] =
          replace_all(replace_all(text, "mybundle", name), "MYBUNDLE", upper(name));
  }
}

}  // namespace

ExitStatus export_command(const Settings& settings) {
  if (settings.output.empty()) throw bad_input("-o is empty. Name the bundle's folder.");
  const fs::path folder = (fs::absolute(settings.output) / "").lexically_normal().parent_path();
  const std::string name = bundle_name(settings, folder);
  require_bundle_folder(destination_of(folder));
  const std::vector<Row> rows = settings.rows();

  Bundle bundle(sources_hash());
  std::vector<Json> lines;
  size_t kernels = 0, untuned = 0;
  for (const Target& target : settings.planning_targets()) {
    std::vector<Candidate> candidates;
    for (const Row& row : rows) {
      const Choice choice = choose(settings.request(row.problem, target));
      bundle.add_choice(target, row.problem, candidates.emplace_back(choice.candidate).name());
      lines.push_back(plan_json(row, target, choice));
      untuned += choice.record ? 0 : 1;
      // Winograd's fallback and last frames take other kernels at other sizes, so its own cannot serve them all.
      if (choice.candidate.knobs.has("winograd")) {
        Problem exact = row.problem;
        exact.fast_math = false;
        bundle.add_choice(target, exact, candidates.emplace_back(choose({exact, target}).candidate).name());
      }
    }
    const std::vector<KernelSource> sources = sources_of(candidates);
    const std::vector<Binary> binaries = compile_with_progress(target, sources);
    for (size_t i = 0; i < sources.size(); ++i) bundle.add_cubin(target, sources[i], binaries[i].code);
    kernels += sources.size();
  }

  Bundle::Files files = bundle.files();
  for (const Row& row : rows) files["layers.tsv"] += fmt::format("{}\t{}\n", to_text(row.problem), printable(row.name));
  add_sources(files, name);
  write_bundle(destination_of(folder), files);

  if (untuned > 0)
    print_note(fmt::format("{} of {} {} untuned. `warpsmith tune` first may find faster kernels.", untuned,
                           counted(lines.size(), "choice"), untuned == 1 ? "is" : "are"));
  size_t bytes = 0;
  for (const auto& file : files) bytes += file.second.size();
  if (settings.json)
    for (const Json& line : lines) print_line(to_line(line));
  else
    print_line(fmt::format("Wrote {}: {} on {}, {} in all. Its C API is in {}.h.", settings.output,
                           counted(rows.size(), "row"), counted(kernels, "kernel"), format_bytes(bytes), name));
  return kFine;
}

}  // namespace ws::cli
