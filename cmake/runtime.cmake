# The source that `warpsmith export` puts in every bundle: the planner and the CUDA device, and no compiler.
get_target_property(FMT_HEADERS fmt::fmt INTERFACE_INCLUDE_DIRECTORIES)
embed(runtime_files.cpp runtime_files
      runtime:* include:warpsmith/error.hpp kernels:abi/* src:api/plan.* src:bundle/* src:jit/compiler.hpp
      src:jit/sources.hpp src:support/error.* src:support/hash.* src:support/shared_library.* src:support/system.* src:support/text.*
      src:problem/gemm.* src:problem/keys.* src:problem/norm.* src:problem/operands.* src:problem/operation.*
      src:problem/parse.* src:problem/print.* src:problem/problem.* src:problem/prologue.* src:problem/sliding.*
      src:problem/steps.* src:problem/text.* src:problem/types.* src:problem/validate.* src:plan/* src:lowering/* src:families/* src:families/*/*
      src:rewrites/* src:rewrites/*/*
      src:device/device.* src:device/executable.* src:device/memory.* src:device/cuda/*
      "${FMT_HEADERS}:fmt/base.h" "${FMT_HEADERS}:fmt/core.h" "${FMT_HEADERS}:fmt/format*.h"
      "${FMT_HEADERS}:fmt/ranges.h")

# Only so that the compiler and the linter see it.
add_library(bundle_dispatch OBJECT EXCLUDE_FROM_ALL runtime/dispatch.cpp)
target_link_libraries(bundle_dispatch PRIVATE warpsmith_internal)
