"""Writes the docs' tables from the figures that scripts/figures.py has measured.

A table stands between the lines `<!-- table: NAME -->` and `<!-- end -->`. With --check, nothing is written, and a
table that differs from its figures is an error.
"""

import argparse
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from statistics import geometric_mean

from figures import LAYERS, MODELS, ROOT, Row, read

TITLES = {
    "resnet50": "ResNet-50",
    "mobilenet_v2": "MobileNetV2",
    "convnext_tiny": "ConvNeXt-T",
    "r3d_18": "R3D-18",
    "sd_unet": "Stable Diffusion 1.5's UNet",
    "sd_decoder": "Stable Diffusion's decoder",
    "wan_decoder": "Wan 2.1's video decoder",
    "cogvideox_decoder": "CogVideoX's decoder",
    "hunyuan_decoder": "HunyuanVideo's decoder",
    "ltx_decoder": "LTX-Video's decoder",
    "mochi_decoder": "Mochi's decoder",
    "resnet50_training": "Training ResNet-50",
}
"""In the tables' order."""


def _table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "".join(f"| {' | '.join(cells)} |\n" for cells in (heads, ["---"] * len(heads), *rows))


def _cards(rows: Iterable[Row]) -> str:
    return ", ".join(sorted({row["device"].split()[1] for row in rows}))


def _speed_up(row: Row, ours: str = "us") -> float:
    return float(row["vendor_us"] / row[ours])


def _summary(name: str, rows: list[Row]) -> list[str]:
    worst = min(rows, key=_speed_up)
    total = sum(row["count"] * row["vendor_us"] for row in rows) / sum(row["count"] * row["us"] for row in rows)
    means = [geometric_mean(_speed_up(row, ours) for row in rows) for ours in ("us", "serial_us")]
    return [
        name,
        _cards(rows),
        *(f"{x:.2f}" for x in (means[0], total, means[1])),
        f"{_speed_up(worst):.2f} (`{worst['name']}`)",
    ]


def workloads() -> str:
    rows = [row for row in read(LAYERS) if "vendor_us" in row]
    files = {name: [row for row in rows if row["workload"] == name] for name in {row["workload"] for row in rows}}
    lines = sorted(
        (_summary(f"`{name}`", some) for name, some in files.items()), key=lambda line: (-float(line[2]), line[0])
    )
    heads = "File", "GPU", "Geometric mean", "In total time", "Without dependent launch", "Worst row"
    return _table(heads, [*lines, _summary(f"All {len(rows)} rows", rows)])


def large() -> str:
    rows = [row for row in read(LAYERS) if row["workload"] == "large"]
    lines = [
        [
            f"`{row['name']}`",
            f"{row['us']:.4g}",
            f"{row['tflops']:.0f}",
            f"{row['vendor_us']:.4g}",
            f"{_speed_up(row):.2f}",
        ]
        for row in rows
    ]
    return _table(("Row", "µs", "TFLOP/s", "Vendor's µs", "Speed-up"), lines)


def _models() -> list[tuple[list[str], Row]]:
    """Each with its first cells."""
    cases = [(row["case"].partition(":"), row) for row in read(MODELS)]
    cases.sort(key=lambda case: (list(TITLES).index(case[0][0]), int(case[0][2])))
    return [([TITLES[name], batch, _cards([row])], row) for (name, _, batch), row in cases]


def _gain(row: Row, contender: str) -> str:
    return f"{row['us']['inductor'] / row['us'][contender]:.2f}" if contender in row["us"] else ""


def headline() -> str:
    lines = [
        [
            *cells,
            f"{row['us']['warpsmith'] / 1000:.3g}",
            f"{row['us']['inductor'] / 1000:.3g}",
            _gain(row, "warpsmith"),
            _gain(row, "fast"),
        ]
        for cells, row in _models()
    ]
    return _table(("Model", "Batch", "GPU", "ms", "Inductor's ms", "Speed-up", "With `math=fast`"), lines)


def model_details() -> str:
    def each(row: Row, key: str, form: str) -> str:
        return ", ".join(format(row[key][name], form) for name in ("warpsmith", "inductor", "fast") if name in row[key])

    lines = [
        [
            *cells[:2],
            each(row, "first_result_s", ".0f"),
            each(row, "peak_mib", "d"),
            each(row, "error", ".2g"),
            f"{row['error']['eager']:.2g}" if "eager" in row["error"] else "",
            f"{row['share_outside']['warpsmith']:.1%}",
        ]
        for cells, row in _models()
    ]
    return _table(("Model", "Batch", "First result in s", "Peak MiB", "Error", "Eager's error", "Time outside"), lines)


TABLES: dict[str, Callable[[], str]] = {table.__name__: table for table in (workloads, large, headline, model_details)}
_BLOCK = re.compile(r"(<!-- table: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    checks = parser.parse_args().check
    for page in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))):
        old = page.read_text()
        new = _BLOCK.sub(lambda block: block[1] + TABLES[block[2]]() + block[3], old)
        if new != old and checks:
            sys.exit(f"A table in {page} differs from its figures. Run scripts/tables.py.")
        if new != old:
            page.write_text(new)


if __name__ == "__main__":
    main()
