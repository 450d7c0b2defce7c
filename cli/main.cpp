#include <CLI/CLI.hpp>
#include <sstream>

#include "commands.hpp"
#include "support/text.hpp"
#include "support/version.hpp"
#include "terminal.hpp"

namespace ws::cli {
namespace {

constexpr const char* kAbout =
    "Generates, compiles, picks and measures GPU kernels for GEMM, convolution and pooling.\n\n"
    "One line names a problem:\n"
    "  gemm bf16 m=4096 n=3072 k=768 layout=nt epilogue=bias+gelu\n"
    "  conv f16 n=32 c=128 h=224 w=224 k=128 r=3 s=3 pad=1 out=f32\n"
    "  maxpool f16 n=32 c=64 h=112 w=112 r=3 s=3 stride=2 pad=1\n"
    "A workload is a CSV file with those keys as columns, and name, op, dtype and count.";

class CommandLine {
 public:
  CommandLine() {
    app_.set_version_flag("--version", fmt::format("warpsmith {}", kVersion));
    app_.footer(
        "Examples:\n  warpsmith bench workloads/resnet50.csv\n  warpsmith explain \"gemm f16 m=512 n=512 k=512\"\n\n"
        "Exit status: 0 fine, 1 a wrong result or a failure, 2 bad input.");
    add_measuring_commands();
    add_planning_commands();
    add_database_commands();
    add_model_commands();
    app_.add_subcommand("profile", "cutlass_profiler's interface, also when started under that name");
  }

  int run(int argc, char** argv) {
    try {
      app_.parse(argc, argv);
    } catch (const CLI::ParseError& error) {
      if (error.get_exit_code() != 0) refuse_unknown_word();
      std::ostringstream help;
      const int status = app_.exit(error, help);
      print_text(help.str());
      return status == 0 ? kFine : kBadInput;
    }
    if (chosen_ == nullptr) {
      fmt::print(stderr, "{}", app_.help());
      return kBadInput;
    }
    settings_.effort = Effort(parse_word("--effort", effort_, kEffortNames));
    settings_.validate();
    return chosen_(settings_);
  }

 private:
  using Command = ExitStatus (*)(const Settings&);

  /// Names the command or flag that was likely meant.
  void refuse_unknown_word() const {
    const CLI::App* reached = &app_;
    while (reached->remaining().empty() && !reached->get_subcommands().empty()) reached = reached->get_subcommands()[0];
    if (reached->remaining().empty()) return;
    const std::string word = reached->remaining()[0];
    const bool is_flag = word.starts_with('-');
    std::vector<std::string> known;
    if (is_flag)
      for (const CLI::Option* option : reached->get_options())
        for (const std::string& name : option->get_lnames()) known.push_back("--" + name);
    else
      for (const CLI::App* sub : reached->get_subcommands({})) known.push_back(sub->get_name());
    if (known.empty()) return;
    const std::string name = is_flag ? word.substr(0, word.find('=')) : word;
    throw bad_input("unknown {} {}. {}", is_flag ? "flag" : "command", quote(name),
                    suggest(name, std::vector<std::string_view>(known.begin(), known.end())));
  }

  CLI::App* add(CLI::App& parent, const char* name, const char* about, Command command, const std::string& examples) {
    CLI::App* sub = parent.add_subcommand(name, about)->footer("Examples:\n" + examples);
    sub->callback([this, command] { chosen_ = command; });
    sub->add_flag("--json", settings_.json, "Print one JSON object a line");
    return sub;
  }

  CLI::App* add_planned(const char* name, const char* about, Command command, const std::string& examples) {
    CLI::App* sub = add(app_, name, about, command, examples);
    sub->add_option("--device", settings_.device, "A GPU's number, or emulator")->type_name("N|emulator");
    sub->add_option("--target", settings_.target, "Plan for, or emulate, a GPU that is absent: h100, a100, sm_89, ...")
        ->type_name("GPU");
    sub->add_option("--kernel", settings_.kernel, "Pin a configuration; fields left out are free")->type_name("NAME");
    sub->add_option("--max-workspace", settings_.max_workspace, "Cap the workspace: 0, 64M, ...")->type_name("SIZE");
    return sub;
  }

  CLI::App* with_rows(CLI::App* sub) {
    sub->add_option("WHAT", settings_.what, "A problem in quotes, or workload files")->required();
    add_only(sub);
    return sub;
  }

  void add_only(CLI::App* sub) {
    sub->add_option("--only", settings_.only, "Keep the rows whose names contain this, or match it if it has * or ?")
        ->type_name("PATTERN");
  }

  void add_reports(CLI::App* sub) {
    sub->add_option("--html", settings_.html, "Write a report with charts, as one page")->type_name("FILE");
    sub->add_option("--csv", settings_.csv, "Write the rows as a table")->type_name("FILE");
    sub->add_option("--baseline", settings_.baseline,
                    "Compare with an earlier run's --json, and exit 1 if a row is slower")
        ->type_name("FILE");
  }

  void add_effort(CLI::App* sub) {
    sub->add_option("--effort", effort_, "The first candidate that works, the best-ranked few (default), or all")
        ->type_name("first|quick|full");
  }
  void add_seed(CLI::App* sub) {
    sub->add_option("--seed", settings_.seed, "Vary the order in which the emulator runs blocks, warps and copies");
  }

  void add_measuring_commands() {
    CLI::App* bench =
        with_rows(add_planned("bench", "Tune what is untuned, then time it beside cuBLAS and cuDNN", bench_command,
                              "  warpsmith bench workloads/resnet50.csv --html report.html\n"
                              "  warpsmith bench workloads/llm.csv --baseline last-week.jsonl\n"
                              "  warpsmith bench \"gemm bf16 m=4096 n=4096 k=4096 layout=nt\" --effort full"));
    add_effort(bench);
    bench->add_flag("--alone", settings_.alone, "Also time each side by itself on a rested GPU");
    bench->add_flag("--no-tune", settings_.no_tune, "Time the database's choice, or else the cost model's");

    add_reports(bench);

    CLI::App* report =
        add(app_, "report", "Show saved results, compare them, or write them as a page or a table", report_command,
            "  warpsmith report today.jsonl --baseline last-week.jsonl --html report.html");
    report->add_option("FILES", settings_.what, "What `bench --json` wrote")->required();
    add_only(report);
    add_reports(report);

    CLI::App* tune =
        with_rows(add_planned("tune", "Check and time candidates, and store each winner", tune_command,
                              "  warpsmith tune workloads/llm.csv --only '*_m16'\n"
                              "  warpsmith tune \"conv f16 n=8 c=64 h=56 w=56 k=64 r=3 s=3 pad=1\" --effort full\n"
                              "  warpsmith tune workloads/*.csv --ray local"));
    add_effort(tune);
    tune->add_option("--ray", settings_.ray, "Spread the rows over a Ray cluster's GPUs; local starts one here")
        ->type_name("ADDRESS");

    CLI::App* check = with_rows(add_planned("check", "Compare kernels with the reference", check_command,
                                            "  warpsmith check workloads/vae.csv --all\n"
                                            "  warpsmith check \"gemm f16 m=200 n=136 k=72\" --device emulator"));
    check->add_flag("--all", settings_.all, "Check every candidate, not only the chosen one");
    check->add_flag("--shrink", settings_.shrink, "Keep the kernels, but run them on a smaller batch and image");
    add_seed(check);

    CLI::App* run =
        add_planned("run", "Run a problem on .npy arrays", run_command,
                    "  warpsmith run \"gemm f16 m=64 n=32 k=16 epilogue=bias\" a=a.npy b=b.npy bias=v.npy -o d.npy");
    run->add_option("ARGUMENTS", settings_.what, "A problem in quotes, then NAME=FILE.npy for each operand")
        ->required();
    run->add_option("-o,--output", settings_.output, "The result's file")->required()->type_name("FILE");
    add_seed(run);
  }

  void add_planning_commands() {
    with_rows(add_planned("explain", "Show the choice of kernel, the runners-up and why others declined",
                          explain_command,
                          "  warpsmith explain \"conv f16 n=32 c=64 h=56 w=56 k=64 r=3 s=3 pad=1\" --target h100"))
        ->add_flag("--all", settings_.all, "List every runner-up");

    CLI::App* cliffs =
        add_planned("cliffs", "Draw realistic layers, and rank them by estimate over the roofline", cliffs_command,
                    "  warpsmith cliffs --target h100 --count 2000\n"
                    "  warpsmith cliffs --seed 7 -o drawn.csv && warpsmith bench drawn.csv");
    cliffs->add_option("--count", settings_.count, fmt::format("How many to draw ({})", settings_.count))
        ->check(CLI::Range(1, 100000));
    cliffs->add_option("--seed", settings_.seed, "Draw other layers");
    cliffs->add_option("-o,--output", settings_.output, "Write them all as a workload file, the worst first")
        ->type_name("FILE");
    cliffs->add_flag("--all", settings_.all, "List every layer, not only the worst");

    CLI::App* emit = with_rows(add_planned("emit", "Write the chosen kernel", emit_command,
                                           "  warpsmith emit \"gemm f16 m=4096 n=4096 k=4096\" --as ptx -o gemm.ptx"));
    settings_.format = "cuda";
    emit->add_option("--as", settings_.format, "The form (cuda)")->check(CLI::IsMember({"cuda", "ptx", "cubin"}));
    emit->add_option("-o,--output", settings_.output, "The file (stdout)")->type_name("FILE");
    with_rows(add_planned("warm", "Compile the chosen kernels into the cache", warm_command,
                          "  warpsmith warm workloads/resnet50.csv --target h100"))
        ->add_flag("--all", settings_.all, "Every candidate too, so that tuning compiles nothing");
    CLI::App* bundle = with_rows(
        add_planned("export", "Write the chosen kernels as a bundle that needs only the driver", export_command,
                    "  warpsmith export workloads/resnet50.csv --target h100,a100 -o resnet50\n"
                    "  warpsmith export \"gemm bf16 m=16:256:16 n=4096 k=4096 layout=nt\" -o decode"));
    bundle->get_option("--target")->multi_option_policy(CLI::MultiOptionPolicy::Join)->delimiter(',');
    bundle->add_option("-o,--output", settings_.output, "The bundle's folder")->required()->type_name("DIR");
    bundle->add_option("--name", settings_.name, "What its C names start with (the folder's name)");
  }

  CLI::App* with_records(CLI::App* sub) {
    sub->add_option("--only", settings_.only, "Only the records whose problems contain or match this")
        ->type_name("PATTERN");
    sub->add_option("--gpu", settings_.gpu, "Only those of GPUs whose names do")->type_name("PATTERN");
    return sub;
  }

  void add_database_commands() {
    CLI::App& db = *app_.add_subcommand("db", "The tuning database")->require_subcommand(1);
    with_records(add(db, "list", "List the records", db_list_command, "  warpsmith db list --only conv --json"));
    with_records(add(db, "export", "Write the records as text", db_export_command,
                     "  warpsmith db export --gpu H100 -o h100.tsv"))
        ->add_option("-o,--output", settings_.output, "The file (stdout)")
        ->type_name("FILE");
    add(db, "import", "Merge exported records into the database", db_import_command,
        "  warpsmith db import h100.tsv a100.tsv")
        ->add_option("FILES", settings_.what, "What `db export` wrote; - is stdin")
        ->required();
    CLI::App* prune = with_records(
        add(db, "prune", "Remove records that are no longer legal, or that a better one supersedes", db_prune_command,
            "  warpsmith db prune --older-than 365 --dry-run\n  warpsmith db prune --gpu A100 --all"));
    prune->add_option("--older-than", settings_.older_than, "And those stored longer ago")
        ->type_name("DAYS")
        ->check(CLI::Range(0, 36500));
    prune->add_flag("--all", settings_.all, "And all the others that --only and --gpu select");
    prune->add_flag("--dry-run", settings_.dry_run, "Only list them");
  }

  void add_model_commands() {
    CLI::App& model = *app_.add_subcommand("model", "The learned model that ranks kernels")->require_subcommand(1);
    CLI::App* collect =
        add(model, "collect", "Time many candidates on random problems, and add them to a file", model_collect_command,
            "  warpsmith model collect -o h100.tsv --seconds 3600\n  warpsmith model collect workloads/*.csv --effort "
            "full -o workloads.tsv");
    collect->add_option("WHAT", settings_.what, "These problems or workload files, rather than random ones");
    collect->add_option("-o,--output", settings_.output, "The file. What it has is not measured again.")
        ->type_name("FILE");
    collect->add_option("--seconds", settings_.seconds, "Start no problem after so long (600)")
        ->check(CLI::NonNegativeNumber);
    collect->add_option("--seed", settings_.seed, "Other problems, as for a second machine");
    collect->add_option("--device", settings_.device, "A GPU's number")->type_name("N");
    collect->add_option("--target", settings_.target, "Only compile, for a GPU that will be given the kernel cache")
        ->type_name("GPU");
    collect->add_option("--effort", effort_, "Up to 22 candidates of each problem (default), or all")
        ->type_name("quick|full");

    CLI::App* train = add(model, "train", "Fit a model, and score it on the tenth of the problems that it did not see",
                          model_train_command, "  warpsmith model train h100.tsv h200.tsv --hold-out workloads/*.csv");
    train->add_option("-o,--output", settings_.output, "The file (where plans look for it)")->type_name("FILE");
    train->add_option("--hold-out", settings_.hold_out, "Problems or workload files to leave out too")
        ->type_name("WHAT");
    CLI::App* eval = add(model, "eval", "Replay measurements, and score the model's, the analytic and a random ranking",
                         model_eval_command, "  warpsmith model eval workloads.tsv");
    eval->add_option("--model", settings_.model, "The file (the one that plans use)")->type_name("FILE");
    CLI::App* costs = add(model, "costs", "Fit the analytic cost's constants, and print them", model_costs_command,
                          "  warpsmith model costs h100.tsv");
    for (CLI::App* sub : {train, eval, costs})
      sub->add_option("FILES", settings_.what, "What `model collect` wrote")->required();
    for (CLI::App* sub : {train, eval}) {
      sub->add_option("--few", settings_.few,
                      fmt::format("Also score the best of the first so many ({})", settings_.few))
          ->check(CLI::Range(1, 1000));
    }
  }

  CLI::App app_{kAbout, "warpsmith"};
  Settings settings_;
  std::string effort_ = "quick";
  Command chosen_ = nullptr;
};

}  // namespace
}  // namespace ws::cli

int main(int argc, char** argv) {
  using namespace ws::cli;
  ws::set_warning_handler(print_note);
  try {
    const std::vector<std::string_view> words(argv, argv + argc);
    if (argc > 0 && ws::fs::path(words[0]).filename() == "cutlass_profiler")
      return profile_command(std::span(words).subspan(1));
    if (argc > 1 && words[1] == "profile") return profile_command(std::span(words).subspan(2));
    return CommandLine().run(argc, argv);
  } catch (const ws::InputError& error) {
    print_note(error.what());
    return kBadInput;
  } catch (const std::bad_alloc&) {
    print_note("out of memory. Use a smaller problem or file.");
    return kFailed;
  } catch (const std::exception& error) {
    print_note(error.what());
    return kFailed;
  }
}
