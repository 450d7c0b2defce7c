"""Writes the docs' tables from the figures that scripts/figures.py has measured.

A table stands between the lines `<!-- table: NAME -->` and `<!-- end -->`. With --check, nothing is written, and a
table that differs from its figures is an error.
"""

import argparse
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from statistics import geometric_mean

from figures import LAYERS, MEASURES, MODELS, ROOT, Row, read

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
LEVEL = 0.95
"""A speed-up under this is a loss."""


def _table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "".join(f"| {' | '.join(cells)} |\n" for cells in (heads, ["---"] * len(heads), *rows))


def _cards(rows: Iterable[Row]) -> str:
    return ", ".join(sorted({row["device"].split()[1] for row in rows}))


def _speed_up(row: Row, ours: str = "us") -> float:
    return float(row["vendor_us"] / row[ours])


def _raced(drawn: bool) -> list[Row]:
    """The drawn layers that have a peer, or else the workloads' rows that do."""
    return [row for row in read(LAYERS) if "vendor_us" in row and (row["workload"] == "drawn") == drawn]


def _total(rows: list[Row], theirs: str = "vendor_us") -> float:
    return float(sum(row["count"] * row[theirs] for row in rows) / sum(row["count"] * row["us"] for row in rows))


def _summary(name: str, rows: list[Row]) -> list[str]:
    worst = min(rows, key=_speed_up)
    means = [geometric_mean(_speed_up(row, ours) for row in rows) for ours in ("us", "serial_us")]
    return [
        name,
        _cards(rows),
        *(f"{x:.2f}" for x in (means[0], _total(rows), means[1])),
        f"{geometric_mean(row['roofline_us'] / row['us'] for row in rows):.0%}",
        f"{_speed_up(worst):.2f} (`{worst['name']}`)",
    ]


def workloads() -> str:
    rows = _raced(drawn=False)
    files = {name: [row for row in rows if row["workload"] == name] for name in {row["workload"] for row in rows}}
    lines = sorted(
        (_summary(f"`{name}`", some) for name, some in files.items()), key=lambda line: (-float(line[2]), line[0])
    )
    heads = "File", "GPU", "Geometric mean", "In total time", "Without dependent launch", "Of the roofline", "Worst row"
    return _table(heads, [*lines, _summary(f"All {len(rows)} rows", rows)])


def drawn() -> str:
    def line(title: str, rows: list[Row], theirs: str = "vendor_us") -> list[str]:
        gains = [row[theirs] / row["us"] for row in rows]
        figures = (f"{x:.2f}" for x in (geometric_mean(gains), _total(rows, theirs), min(gains)))
        return [title, str(len(rows)), *figures, *(str(sum(gain < least for gain in gains)) for least in (LEVEL, 0.7))]

    rows = _raced(drawn=True)
    planar = [row for row in rows if "layout=nchw" in row["problem"]]
    lines = [
        line(f"All, on an {_cards(rows)}", rows),
        line("Products, and images that are channels-last", [row for row in rows if row not in planar]),
        line("NCHW, against the vendor's faster layout", planar),
        line("NCHW, against the vendor in NCHW", [row for row in planar if "vendor_nchw_us" in row], "vendor_nchw_us"),
    ]
    return _table(("Layers", "Count", "Geometric mean", "In total time", "Worst", f"Under {LEVEL}", "Under 0.7"), lines)


def losses() -> str:
    """A layer in NCHW is held to the vendor's time in that layout."""
    gains = {
        row["problem"]: row.get("vendor_nchw_us", row["vendor_us"]) / row["us"]
        for row in read(LAYERS)
        if "vendor_us" in row
    }
    lines = [(f"{gain:.2f}", f"`{problem}`") for problem, gain in gains.items() if round(gain, 2) < LEVEL]
    return _table(("Speed-up", "Problem"), sorted(lines))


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
            f"{row['error']['eager']:.2g}",
            f"{row['share_outside']['warpsmith']:.1%}",
        ]
        for cells, row in _models()
    ]
    return _table(("Model", "Batch", "First result in s", "Peak MiB", "Error", "Eager's error", "Time outside"), lines)


def _measures(name: str) -> list[Row]:
    return [row for row in read(MEASURES) if row["measure"] == name]


def _over_torch(rows: list[Row]) -> list[float]:
    return [row["torch_us"] / row["us"] for row in rows]


def quantised() -> str:
    def line(measure: str, *titles: str) -> list[str]:
        rows = _measures(measure)
        means = [
            geometric_mean(_over_torch([row for row in rows if row["m"] in ms]))
            for ms in ((4, 16), (64,), (256,), (4096,))
        ]
        return [*titles, _cards(rows), *(f"{x:.2f}" for x in (*means, min(_over_torch(rows))))]

    lines = [
        line("rows", "fp8, row scales", "`_scaled_mm`"),
        line("blocks", "fp8, block scales", "`_scaled_mm`"),
        line("int4", "4 bits, groups of 128", "cuBLAS in bf16"),
    ]
    return _table(("Product", "Against", "GPU", "m = 4, 16", "64", "256", "4,096", "Worst shape"), lines)


def _against_torch(measure: str) -> str:
    rows = _measures(measure)
    gains = _over_torch(rows)
    line = [_cards(rows), str(len(rows)), f"{geometric_mean(gains):.2f}", f"{min(gains):.2f}"]
    return _table(("GPU", "Layers", "Geometric mean", "Worst"), [line])


def pooling() -> str:
    return _against_torch("pooling")


def experts() -> str:
    return _against_torch("grouped")


def options() -> str:
    def line(title: str, measure: str, prefix: str = "") -> list[str]:
        rows = [row for row in _measures(measure) if row["case"].startswith(prefix)]
        gains = [row["plain_us"] / row["us"] for row in rows]
        return [title, _cards(rows), str(len(rows)), *(f"{f(gains):.2f}" for f in (geometric_mean, min, max))]

    lines = [
        *(line(f"`math=fast` on `winograd`'s `{rows}` rows", "winograd", rows) for rows in ("video", "image", "wan")),
        line("`math=fast` on a 3x3 layer of 512 channels, with `upsample=2`", "upsampling"),
        *(line(f"Moments after {row['case']}", "moments", row["case"]) for row in _measures("moments")),
        *(line(f"`invariant=1` on `{name}`, untuned", f"invariant {name}") for name in ("llm", "resnet50")),
    ]
    return _table(("Option", "GPU", "Layers", "Geometric mean", "Least", "Most"), lines)


def calls() -> str:
    titles = {"plain": "A warm convolution", "bias": "The same, with a bias"}
    lines = [
        [titles[row["case"]], _cards([row]), *(f"{row['host_us'][side]:.1f}" for side in ("warpsmith", "torch"))]
        for row in _measures("calls")
        if "host_us" in row
    ]
    return _table(("Call", "The host's GPU", "`warpsmith.conv`, µs", "`conv2d`, µs"), lines)


def timers() -> str:
    lines = [
        [f"`{row['case']}`", _cards([row]), *(f"{row['us'][side]:.1f}" for side in ("python", "command"))]
        for row in _measures("calls")
        if "us" in row
    ]
    return _table(("Problem", "GPU", "`warpsmith.profile`, µs", "`bench`, µs"), lines)


TABLES: dict[str, Callable[[], str]] = {
    table.__name__: table
    for table in (
        workloads,
        drawn,
        losses,
        large,
        headline,
        model_details,
        quantised,
        pooling,
        experts,
        options,
        calls,
        timers,
    )
}
_BLOCK = re.compile(r"(<!-- table: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def _rewritten(block: re.Match[str]) -> str:
    return block[1] + TABLES[block[2]]() + block[3]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    checks = parser.parse_args().check
    for page in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))):
        old = page.read_text()
        new = _BLOCK.sub(_rewritten, old)
        if new != old and checks:
            sys.exit(f"A table in {page} differs from its figures. Run scripts/tables.py.")
        if new != old:
            page.write_text(new)


if __name__ == "__main__":
    main()
