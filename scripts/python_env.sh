#!/usr/bin/env bash
# python_env.sh FOLDER makes an environment with all that the Python tests and linters need, but not warpsmith.
set -euo pipefail
cd "$(dirname "$0")/.."
folder=$(realpath -m "$1")
cmp -s python/tests/requirements.txt "$folder/requirements.txt" && exit

rm -rf "$folder"
if command -v micromamba > /dev/null; then
  # PyPI's PyTorch brings several gigabytes of CUDA, which the emulator has no use for.
  micromamba create --yes --quiet --prefix "$folder" --channel conda-forge python=3.12 pip 'pytorch-cpu=2.13' torchvision
else
  python3 -m venv "$folder"
fi
"$folder/bin/python" -m pip install --quiet --root-user-action=ignore -r python/tests/requirements.txt
cp python/tests/requirements.txt "$folder"
