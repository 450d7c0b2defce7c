"""Races warpsmith's quantised and grouped products with PyTorch's, on a Hopper GPU.

    python scripts/bench_products.py [rows] [blocks] [int4] [grouped]

Run `warpsmith tune workloads/quantised.csv workloads/experts.csv` first for tuned times. Calls are replayed from CUDA
graphs in shuffled turns, over enough copies of the weights that none stays in L2. int4 races bf16.
"""

import argparse
import functools
import random
import statistics
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

import warpsmith

SHAPES = [(m, n, k) for m in (4, 16, 64, 256, 4096) for n, k in ((4096, 4096), (14336, 4096), (4096, 14336))]
EXPERTS = [
    *((128, rows, 1536, 2048) for rows in (128, 2048, 32768)),
    (128, 32768, 2048, 768),
    *((8, rows, 14336, 4096) for rows in (32, 8192)),
]
FP8, ROTATED_BYTES, WINDOW_US, ROUNDS = torch.float8_e4m3fn, 120 << 20, 2000, 7


class Case(NamedTuple):
    name: str
    ours: list[Callable[[], Tensor]]
    """A call for each copy of the weights."""
    theirs: list[Callable[[], Tensor]]


def normal(*shape: int, dtype: torch.dtype = torch.bfloat16) -> Tensor:
    return torch.randn(*shape, device="cuda").to(dtype)


def scales(*shape: int) -> Tensor:
    return torch.rand(*shape, device="cuda") + 0.5


def copies(size: int) -> range:
    return range(-(-ROTATED_BYTES // size))


def scaled(blocks: bool) -> Iterator[Case]:
    for m, n, k in SHAPES:
        own = (scales(k // 128, m).t(), scales(n // 128, k // 128).t()) if blocks else (scales(m, 1), scales(1, n))
        x = normal(m, k, dtype=FP8)
        calls = [(x, normal(n, k, dtype=FP8).t(), *own) for _ in copies(n * k)]
        ours = [functools.partial(warpsmith.scaled_matmul, *call) for call in calls]
        theirs = [functools.partial(torch._scaled_mm, *call, out_dtype=torch.bfloat16) for call in calls]
        yield Case(f"m={m} n={n} k={k}", [*ours], [*theirs])


def int4() -> Iterator[Case]:
    for m, n, k in SHAPES:
        x, case = normal(m, k), Case(f"m={m} n={n} k={k}", [], [])
        for _ in copies(n * k // 2):
            values = torch.randint(256, (n, k // 2), device="cuda", dtype=torch.uint8)
            pairs = torch.stack([scales(k // 128, n) / 4, torch.randint(6, 10, (k // 128, n), device="cuda")], -1)
            weights = warpsmith.QuantisedWeights(values, pairs.bfloat16(), bits=4)
            case.ours.append(functools.partial(warpsmith.quantised_linear, x, weights))
            case.theirs.append(functools.partial(torch.matmul, x, normal(n, k).t()))
        yield case


def grouped() -> Iterator[Case]:
    for groups, m, n, k in EXPERTS:
        counts = torch.multinomial(torch.rand(groups) + 0.5, m, True).bincount(minlength=groups)
        call = normal(m, k), normal(groups, n, k).mT, counts.cumsum(0).int().cuda()
        ours, theirs = functools.partial(warpsmith.grouped_matmul, *call), functools.partial(torch._grouped_mm, *call)
        yield Case(f"groups={groups} m={m} n={n} k={k}", [ours], [theirs])


def replay_us(graph: torch.cuda.CUDAGraph) -> float:
    start, stop = (torch.Event(enable_timing=True) for _ in range(2))
    graph.replay()  # which keeps the GPU busy while the next is submitted
    start.record()
    graph.replay()
    stop.record()
    stop.synchronize()
    return 1e3 * start.elapsed_time(stop)


def capture(calls: list[Callable[[], Tensor]], launches: int) -> torch.cuda.CUDAGraph:
    graph, results = torch.cuda.CUDAGraph(), {}
    graph.capture_begin()
    for launch in range(launches):
        results[launch % len(calls)] = calls[launch % len(calls)]()  # holding them makes the outputs rotate too
    graph.capture_end()
    return graph


def race(case: Case) -> list[float]:
    """The median time of a call on each side."""
    sides = []
    for calls in (case.ours, case.theirs):
        calls[0]()
        launches = max(len(calls), 3, min(96, int(WINDOW_US / replay_us(capture(calls, 1)))))
        sides.append((capture(calls, launches), launches))
    samples: list[list[float]] = [[], []]
    for _ in range(ROUNDS):
        for side in random.sample(range(2), 2):
            samples[side].append(replay_us(sides[side][0]) / sides[side][1])
    return list(map(statistics.median, samples))


KINDS = {"rows": lambda: scaled(False), "blocks": lambda: scaled(True), "int4": int4, "grouped": grouped}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kinds", nargs="*", choices=KINDS)
    kinds = parser.parse_args().kinds or KINDS
    torch.manual_seed(0)
    torch.cuda.set_stream(torch.cuda.Stream())
    print(f"{torch.cuda.get_device_name()}: µs for warpsmith and PyTorch, and the speed-up")
    for kind in kinds:
        ratios = []
        for case in KINDS[kind]():
            if kind != "int4":
                ours, theirs = case.ours[0]().float(), case.theirs[0]().float()
                assert (ours - theirs).norm() <= 0.01 * theirs.norm(), f"the results differ for {case.name}"
            us, their_us = race(case)
            ratios.append(their_us / us)
            print(f"{kind:8}{case.name:36}{us:8.1f}{their_us:8.1f}{ratios[-1]:6.2f}", flush=True)
        print(f"{kind}: geometric mean {statistics.geometric_mean(ratios):.2f}, worst {min(ratios):.2f}", flush=True)


if __name__ == "__main__":
    main()
