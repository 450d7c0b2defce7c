#!/usr/bin/env bash
# sanitize.sh BUILD_FOLDER SECONDS runs the host's tests under ASan and UBSan, each fuzzer for so long, and the
# concurrency tests under TSan. The folder has the ordinary build, whose stand-in driver TSan's run uses.
set -euo pipefail
cd "$(dirname "$0")/.."
build=$(realpath "$1") seconds=$2

make_with() { # SANITIZER TARGET...
  CC=clang CXX=clang++ cmake -S . -B "$build/$1" -G Ninja -DWARPSMITH_SANITIZE="$1" \
    -DWARPSMITH_SANITIZE_LEVEL=$((seconds >= 60)) --log-level=WARNING > /dev/null
  cmake --build "$build/$1" --parallel "$(nproc)" --target "${@:2}"
}
# Older sanitizers cannot lay out their memory where the kernel randomises many bits of an address.
fixed=(setarch "$(uname -m)" --addr-no-randomize)
"${fixed[@]}" true 2> /dev/null || fixed=(env)

make_with address warpsmith_tests warpsmith_fuzz
# The emulator switches stacks behind ASan's back, and checks every access itself.
host='^(Problem|Workload|Npy|Sizes|Operands|TuningKey|Numbers|Divisor|TileOrder|Planning|Sampling|Models|Storage|Sharing|MemoryPool|Supervisor|Profiler\.|Results\.Only|Learning\.[AV])'
"${fixed[@]}" ctest --test-dir "$build/address" --parallel "$(nproc)" --output-on-failure -R "$host" -E 'Emulator|AWrongResult|EveryRow|EveryCandidate|EveryListed'
"${fixed[@]}" scripts/fuzz_parsers.sh "$build/address/warpsmith_fuzz" "$build/corpus" -seed=1 -max_total_time="$seconds"

make_with thread warpsmith_tests
TSAN_OPTIONS='halt_on_error=1 ignore_noninstrumented_modules=1' STAND_IN_RUNS=none WARPSMITH_SOAK_SHAPES=400 \
  LD_LIBRARY_PATH=$build/stand-in/cuda:$build/stand-in/nvrtc \
  "${fixed[@]}" "$build/thread/warpsmith_tests" --gtest_filter='Concurrency.*:Storage.WritersRace*'
