#!/usr/bin/env bash
# The main job on a workload; without a GPU, as much of it as can be done.
set -euo pipefail
warpsmith=$1 workload=$2

if nvidia-smi -L > /dev/null 2>&1; then
  exec "$warpsmith" bench "$workload"
fi
echo "No GPU was found. Planning and compiling $workload for an H100:"
"$warpsmith" warm "$workload" --target h100
printf '\nChecking the same kernels on the emulator, on smaller images:\n'
"$warpsmith" check "$workload" --device emulator --target h100 --shrink
printf '\nNothing was timed: that needs a GPU.\n'
