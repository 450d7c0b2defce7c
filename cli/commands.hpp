#pragma once
#include "settings.hpp"

namespace ws::cli {

ExitStatus tune_command(const Settings& settings);
ExitStatus bench_command(const Settings& settings);
ExitStatus check_command(const Settings& settings);
ExitStatus run_command(const Settings& settings);
ExitStatus explain_command(const Settings& settings);
ExitStatus emit_command(const Settings& settings);
ExitStatus warm_command(const Settings& settings);
ExitStatus export_command(const Settings& settings);
ExitStatus farm_command(const Settings& settings);

ExitStatus db_list_command(const Settings& settings);
ExitStatus db_export_command(const Settings& settings);
ExitStatus db_import_command(const Settings& settings);
ExitStatus db_prune_command(const Settings& settings);

}  // namespace ws::cli
