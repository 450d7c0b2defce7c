"""Races warpsmith's functions with PyTorch's on a Hopper GPU: quantised and grouped products, and pooling.

It prints one JSON object for each case. Calls are replayed from CUDA graphs in shuffled turns, over enough copies of
the largest operand that none stays in L2. int4 races bf16.
"""

import argparse
import csv
import functools
import json
import random
import statistics
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

import warpsmith

SHAPES = [(m, n, k) for m in (4, 16, 64, 256, 4096) for n, k in ((4096, 4096), (14336, 4096), (4096, 14336))]
EXPERTS = [
    *((128, rows, 1536, 2048) for rows in (128, 2048, 32768)),
    (128, 32768, 2048, 768),
    *((8, rows, 14336, 4096) for rows in (32, 8192)),
]
FP8, ROTATED_BYTES, WINDOW_US, ROUNDS = torch.float8_e4m3fn, 120 << 20, 2000, 7
MOST_COPIES = 48
WORKLOADS = Path(__file__).parents[1] / "workloads"

Calls = list[Callable[[], Tensor]]
"""One for each copy of the operands."""


class Case(NamedTuple):
    about: dict[str, Any]
    ours: Calls
    theirs: list[Calls]
    """One for each of PyTorch's routes, of which the fastest counts."""


def normal(*shape: int, dtype: torch.dtype = torch.bfloat16) -> Tensor:
    return torch.randn(*shape, device="cuda").to(dtype)


def scales(*shape: int) -> Tensor:
    return torch.rand(*shape, device="cuda") + 0.5


def copies(size: int) -> range:
    return range(min(-(-ROTATED_BYTES // size), MOST_COPIES))


def scaled(blocks: bool) -> Iterator[Case]:
    for m, n, k in SHAPES:
        own = (scales(k // 128, m).t(), scales(n // 128, k // 128).t()) if blocks else (scales(m, 1), scales(1, n))
        x = normal(m, k, dtype=FP8)
        calls = [(x, normal(n, k, dtype=FP8).t(), *own) for _ in copies(n * k)]
        ours = [functools.partial(warpsmith.scaled_matmul, *call) for call in calls]
        theirs = [functools.partial(torch._scaled_mm, *call, out_dtype=torch.bfloat16) for call in calls]
        yield Case({"m": m, "n": n, "k": k}, [*ours], [[*theirs]])


def int4() -> Iterator[Case]:
    for m, n, k in SHAPES:
        x, case = normal(m, k), Case({"m": m, "n": n, "k": k}, [], [[]])
        for _ in copies(n * k // 2):
            values = torch.randint(256, (n, k // 2), device="cuda", dtype=torch.uint8)
            pairs = torch.stack([scales(k // 128, n) / 4, torch.randint(6, 10, (k // 128, n), device="cuda")], -1)
            weights = warpsmith.QuantisedWeights(values, pairs.bfloat16(), bits=4)
            case.ours.append(functools.partial(warpsmith.quantised_linear, x, weights))
            case.theirs[0].append(functools.partial(torch.matmul, x, normal(n, k).t()))
        yield case


def grouped() -> Iterator[Case]:
    for groups, m, n, k in EXPERTS:
        counts = torch.multinomial(torch.rand(groups) + 0.5, m, True).bincount(minlength=groups)
        call = normal(m, k), normal(groups, n, k).mT, counts.cumsum(0).int().cuda()
        ours, theirs = functools.partial(warpsmith.grouped_matmul, *call), functools.partial(torch._grouped_mm, *call)
        yield Case({"groups": groups, "m": m, "n": n, "k": k}, [ours], [[theirs]])


def pool(row: dict[str, str]) -> Case:
    def cells(*keys: str) -> list[int]:
        return [int(row[key]) for key in keys if row[key]]

    sizes, window = cells("d", "h", "w"), cells("t", "r", "s")
    stride, padding = ([int(x) for x in (row[key].split("x") * 3)[: len(sizes)]] for key in ("stride", "pad"))
    is_max = row["op"] == "maxpool"
    ours: Callable[..., Tensor] = warpsmith.max_pool if is_max else warpsmith.avg_pool
    windows = {"kernel_size": window, "stride": stride, "padding": padding}
    routes: list[Callable[[Tensor], Tensor]] = [
        functools.partial(getattr(F, f"{row['op'][:3]}_pool{len(sizes)}d"), **windows)
    ]
    if window == sizes:
        routes.append(
            functools.partial(torch.amax if is_max else torch.mean, dim=(2, 3, 4)[: len(sizes)], keepdim=True)
        )
    x = normal(*cells("n", "c"), *sizes, dtype=torch.float16)
    planar = [x.clone() for _ in copies(x.nbytes)]
    last = [each.movedim(1, -1).contiguous().movedim(-1, 1) for each in planar]
    theirs: list[Calls] = [
        [functools.partial(route, x) for x in images] for route in routes for images in (last, planar)
    ]
    return Case({"name": row["name"]}, [functools.partial(ours, x, **windows) for x in last], theirs)


def pooling() -> Iterator[Case]:
    for name in ("cliffs.csv", "pool.csv"):
        rows = csv.DictReader((WORKLOADS / name).read_text().splitlines())
        yield from (pool(row) for row in rows if row["op"].endswith("pool"))


def replay_us(graph: torch.cuda.CUDAGraph) -> float:
    start, stop = (torch.Event(enable_timing=True) for _ in range(2))
    graph.replay()  # which keeps the GPU busy while the next is submitted
    start.record()
    graph.replay()
    stop.record()
    stop.synchronize()
    return 1e3 * start.elapsed_time(stop)


def capture(calls: Calls, launches: int) -> torch.cuda.CUDAGraph:
    graph, results = torch.cuda.CUDAGraph(), {}
    graph.capture_begin()
    for launch in range(launches):
        results[launch % len(calls)] = calls[launch % len(calls)]()  # holding them makes the outputs rotate too
    graph.capture_end()
    return graph


def race(case: Case) -> list[float]:
    """The median time of a call on each side."""
    sides = []
    for calls in (case.ours, *case.theirs):
        calls[0]()
        launches = max(len(calls), 3, min(96, int(WINDOW_US / replay_us(capture(calls, 1)))))
        sides.append((capture(calls, launches), launches))
    samples: list[list[float]] = [[] for _ in sides]
    for _ in range(ROUNDS):
        for side in random.sample(range(len(sides)), len(sides)):
            samples[side].append(replay_us(sides[side][0]) / sides[side][1])
    return list(map(statistics.median, samples))


KINDS = {
    "rows": lambda: scaled(False),
    "blocks": lambda: scaled(True),
    "int4": int4,
    "grouped": grouped,
    "pooling": pooling,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kinds", nargs="*", choices=KINDS)
    kinds = parser.parse_args().kinds or KINDS
    torch.manual_seed(0)
    torch.cuda.set_stream(torch.cuda.Stream())
    for kind in kinds:
        for case in KINDS[kind]():
            if kind != "int4":
                ours, theirs = case.ours[0]().float(), case.theirs[0][0]().float()
                assert (ours - theirs).norm() <= 0.01 * theirs.norm(), f"the results differ for {case.about}"
            us, *their_us = race(case)
            row = {"measure": kind, **case.about, "device": torch.cuda.get_device_name(), "us": us}
            print(json.dumps(row | {"torch_us": min(their_us)}), flush=True)


if __name__ == "__main__":
    main()
