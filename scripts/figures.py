"""Measures the docs' figures on this machine's GPU, into the .jsonl files of docs/.

Each part takes under 8 minutes, and replaces only its own rows. scripts/tables.py then writes the docs' tables.
"""

import argparse
import csv
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]
LAYERS, MODELS, MEASURES = (ROOT / f"docs/{name}.jsonl" for name in ("performance", "models", "measures"))
UNQUOTED = ("candidates", "kernels")
DRAWN_SEED = 404
"""The built-in model's training drew with others. Take a new one once its layers have guided work on the kernels."""

UPSAMPLING = "conv f16 n=1 c=512 h=128 w=128 k=512 r=3 s=3 pad=1 upsample=2"
POINTWISE = "conv bf16 n=64 c=64 h=56 w=56 k=256 r=1 s=1 epilogue=bias"
MEASURED = {
    "a 3x3 layer of 256 channels": "conv bf16 n=1 c=256 h=384 w=384 k=256 r=3 s=3 pad=1 epilogue=bias+moments",
    "a 3x3 layer of 128 channels": "conv bf16 n=1 c=128 h=768 w=768 k=128 r=3 s=3 pad=1 epilogue=bias+moments",
    "a 1x1 layer that writes 100 MB, for each of 64 images": f"{POINTWISE}+moments",
    "a 1x1 layer that writes 100 MB, over the batch": f"{POINTWISE}+batch_moments",
}
"""Layers that are timed with and without their last step."""

Row = dict[str, Any]


def read(path: Path) -> list[Row]:
    return [json.loads(line) for line in path.read_text().splitlines()]


def _merge(path: Path, key: str, measured: list[Row]) -> None:
    """The new rows take the place of all that have the same value for the key."""
    renewed = {row[key] for row in measured}
    rows = [row for row in read(path) if row[key] not in renewed]
    rows += [{name: value for name, value in row.items() if name not in UNQUOTED} for row in measured]
    rows.sort(key=lambda row: row[key])
    path.write_text("".join(json.dumps(row, separators=(",", ":")) + "\n" for row in rows))


def _python(*words: object) -> list[Row]:
    done = subprocess.run([sys.executable, *map(str, words)], check=True, stdout=subprocess.PIPE, text=True)
    return [json.loads(line, parse_float=lambda text: float(f"{float(text):.5g}")) for line in done.stdout.splitlines()]


def _warpsmith(*words: object) -> list[Row]:
    return _python("-m", "warpsmith", *words, "--json")


def _workload(name: str) -> Path:
    return ROOT / f"workloads/{name}.csv"


def layers(*workloads: str) -> None:
    _merge(LAYERS, "workload", _warpsmith("bench", *map(_workload, workloads)))


def drawn() -> None:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "drawn.csv"
        _warpsmith("cliffs", "--seed", DRAWN_SEED, "-o", file)
        _merge(LAYERS, "workload", _warpsmith("bench", file))


def models(group: str, *peers: str) -> None:
    rows = _python(ROOT / "scripts/bench_models.py", group, "--kernels", 1, "--peers", "inductor", *peers)
    _merge(MODELS, "case", rows)


def functions() -> None:
    _merge(MEASURES, "measure", _python(ROOT / "scripts/bench_functions.py"))


def calls() -> None:
    _merge(MEASURES, "measure", [{"measure": "calls", **row} for row in _python(ROOT / "scripts/bench_calls.py")])


def _compare(measure: str, pairs: dict[str, tuple[str, str]], effort: str = "quick") -> None:
    """Times each problem without an option and then with it, so that the two find the GPU in the same state."""
    words = [problem.split() for pair in pairs.values() for problem in pair]
    cells = [{"op": op, "dtype": dtype, **dict(key.split("=") for key in keys)} for op, dtype, *keys in words]
    with tempfile.NamedTemporaryFile("w", suffix=".csv") as file:
        writer = csv.DictWriter(file, sorted({key for row in cells for key in row}))
        writer.writeheader()
        writer.writerows(cells)
        file.flush()
        timed = _warpsmith("tune", file.name, "--effort", effort)
    rows = [
        {"measure": measure, "case": name, "device": plain["device"], "us": changed["us"], "plain_us": plain["us"]}
        for name, plain, changed in zip(pairs, timed[::2], timed[1::2], strict=True)
    ]
    _merge(MEASURES, "measure", rows)


def _problems(workload: str) -> Iterable[tuple[str, str]]:
    return ((row["name"], row["problem"]) for row in _warpsmith("explain", _workload(workload)))


def options() -> None:
    for name in ("llm", "resnet50"):
        _compare(f"invariant {name}", {row: (text, f"{text} invariant=1") for row, text in _problems(name)}, "first")
    _compare("winograd", {row: (text.replace(" math=fast", ""), text) for row, text in _problems("winograd")})
    _compare("upsampling", {UPSAMPLING: (UPSAMPLING, f"{UPSAMPLING} math=fast")})
    _compare("moments", {name: (text.rpartition("+")[0], text) for name, text in MEASURED.items()})


PARTS: dict[str, Callable[[], None]] = {
    "torchvision": partial(models, "torchvision"),
    "generative": partial(models, "generative", "fast"),
    "video": partial(models, "video", "fast"),
    "training": partial(models, "training"),
    "core": partial(layers, "cliffs", "llm", "resnet50", "resnet50_dgrad", "resnet50_nchw", "resnet50_wgrad"),
    "products": partial(layers, "deepbench_gemm", "isaac", "large", "llm_fp8"),
    "images": partial(layers, "assorted", "awkward", "deepbench_conv", "depthwise", "resnet50_s8", "vae"),
    "volumes": partial(layers, "conv3d", "winograd"),
    "pooling": partial(layers, "pool", "pool_dgrad"),
    "norms": partial(layers, "norm", "norm_dgrad"),
    **{part.__name__: part for part in (drawn, functions, calls, options)},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; all by default")
    parts = parser.parse_args().parts or list(PARTS)
    if unknown := [part for part in parts if part not in PARTS]:
        parser.error(f"unknown: {', '.join(unknown)}")
    for part in parts:
        with tempfile.TemporaryDirectory() as folder:
            os.environ["WARPSMITH_DATABASE"] = f"{folder}/tuning.db"  # no earlier choice takes part
            PARTS[part]()


if __name__ == "__main__":
    main()
