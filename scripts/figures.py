"""Measures the docs' figures on this machine's GPU, into docs/performance.jsonl and docs/models.jsonl.

Each part takes under 8 minutes, and replaces only its own rows. scripts/tables.py then writes the docs' tables.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]
LAYERS, MODELS = ROOT / "docs/performance.jsonl", ROOT / "docs/models.jsonl"
LAYER_PARTS = {"layers-1": "[a-d]*.csv", "layers-2": "[e-q]*.csv", "layers-3": "[r-z]*.csv"}
"""Files of workloads/."""
MODEL_PARTS = {"torchvision": [], "generative": ["fast"], "video": [], "training": []}
"""Groups of bench_models.py, with their peers beside Inductor."""
UNQUOTED = ("candidates", "kernels")

Row = dict[str, Any]


def read(path: Path) -> list[Row]:
    return [json.loads(line) for line in path.read_text().splitlines()]


def merge(path: Path, key: str, measured: list[Row]) -> None:
    """The new rows take the place of all that have the same value for the key."""
    renewed = {row[key] for row in measured}
    rows = [row for row in read(path) if row[key] not in renewed]
    rows += [{name: value for name, value in row.items() if name not in UNQUOTED} for row in measured]
    rows.sort(key=lambda row: row[key])
    path.write_text("".join(json.dumps(row, separators=(",", ":")) + "\n" for row in rows))


def _rows_from(*words: object) -> list[Row]:
    done = subprocess.run(list(map(str, words)), check=True, stdout=subprocess.PIPE, text=True)
    return [json.loads(line) for line in done.stdout.splitlines()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts", nargs="*", metavar="PART", help=f"of {', '.join(LAYER_PARTS | MODEL_PARTS)}; all by default"
    )
    parts = parser.parse_args().parts or list(LAYER_PARTS | MODEL_PARTS)
    if unknown := [part for part in parts if part not in LAYER_PARTS | MODEL_PARTS]:
        parser.error(f"unknown: {', '.join(unknown)}")
    for part in parts:
        if part in LAYER_PARTS:
            files = sorted((ROOT / "workloads").glob(LAYER_PARTS[part]))
            merge(LAYERS, "workload", _rows_from(sys.executable, "-m", "warpsmith", "bench", *files, "--json"))
        else:
            bench = [sys.executable, ROOT / "scripts/bench_models.py", part, "--kernels", 1]
            merge(MODELS, "case", _rows_from(*bench, "--peers", "inductor", *MODEL_PARTS[part]))


if __name__ == "__main__":
    main()
