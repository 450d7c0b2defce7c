#pragma once
#include "settings.hpp"

namespace ws::cli {

ExitStatus tune_command(const Settings& settings);
ExitStatus bench_command(const Settings& settings);
ExitStatus check_command(const Settings& settings);
ExitStatus report_command(const Settings& settings);
ExitStatus run_command(const Settings& settings);
ExitStatus explain_command(const Settings& settings);
ExitStatus cliffs_command(const Settings& settings);
ExitStatus emit_command(const Settings& settings);
ExitStatus warm_command(const Settings& settings);
ExitStatus export_command(const Settings& settings);
ExitStatus farm_command(const Settings& settings);

ExitStatus db_list_command(const Settings& settings);
ExitStatus db_export_command(const Settings& settings);
ExitStatus db_import_command(const Settings& settings);
ExitStatus db_prune_command(const Settings& settings);

ExitStatus model_collect_command(const Settings& settings);
ExitStatus model_train_command(const Settings& settings);
ExitStatus model_eval_command(const Settings& settings);
ExitStatus model_costs_command(const Settings& settings);

/// It has a command line of its own.
ExitStatus profile_command(Words words);

/// When to take a kernel to have hung: far later than the slowest that works.
double kernel_seconds(const Settings& settings, const Problem& problem);

}  // namespace ws::cli
