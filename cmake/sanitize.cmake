# -DWARPSMITH_SANITIZE=address (with UBSan and the fuzzers) or thread, for clang. scripts/sanitize.sh runs both.
if(WARPSMITH_SANITIZE STREQUAL address)
  set(sanitizers -fsanitize=address,undefined,fuzzer-no-link -fno-sanitize-recover=all)
  cmake_language(DEFER CALL target_link_options warpsmith_fuzz PRIVATE -fsanitize=fuzzer)
else()
  set(sanitizers -fsanitize=${WARPSMITH_SANITIZE})
endif()
# Optimising under a sanitizer doubles the build, which only a long run of the fuzzers wins back.
set(WARPSMITH_SANITIZE_LEVEL 0 CACHE STRING "The optimisation level under a sanitizer")
add_compile_options(${sanitizers} -O${WARPSMITH_SANITIZE_LEVEL} -gline-tables-only)
add_compile_definitions(_GLIBCXX_ASSERTIONS)
add_link_options(${sanitizers})
# Most of the build is instrumenting the same templates in every file, so each target is compiled as one.
set(CMAKE_UNITY_BUILD ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
