#!/usr/bin/env bash
# fuzz_parsers.sh FUZZER CORPUS_FOLDER FLAG... runs each libFuzzer target, with flags such as -max_total_time=600.
set -euo pipefail
cd "$(dirname "$0")/.."
fuzzer=$1 corpus=$2
shift 2

targets=(problem workload kernel flags npy import model reports)
for target in "${targets[@]}"; do mkdir -p "$corpus/$target"; done
count=0
while read -r target text; do
  count=$((count + 1))
  printf '%b' "$text" > "$corpus/$target/seed$count"
done < tests/fuzz/seeds.txt
cp workloads/{awkward,pool}.csv "$corpus/workload"
cp tests/data/export_v*.tsv "$corpus/import"
cp tests/data/{model,measurements}_v* "$corpus/model"
cp tests/data/bundle_v* "$corpus/reports"

fuzz() {
  local log=$corpus/$1.log
  if WARPSMITH_FUZZ_TARGET=$1 "$fuzzer" "$corpus/$1" -max_len=2048 -timeout=30 -artifact_prefix="$corpus/$1-" "${@:2}" 2> "$log"; then
    echo "$1: $(tail -n 1 "$log")"
  else
    grep -v '^#[0-9]' "$log" | tail -n 60 && return 1
  fi
}
export -f fuzz
export fuzzer corpus
printf '%s\n' "${TARGETS:-${targets[@]}}" | tr ' ' '\n' | xargs -P "$(nproc)" -I{} bash -c 'fuzz "$@"' - {} "$@"
