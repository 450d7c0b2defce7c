"""Times whole models under CUDA graphs: warpsmith's back end, Inductor and eager PyTorch.

Each contender has a process of its own for each case, with empty caches. They all compile at the same time, and then
have the GPU in turn. It prints one JSON object for each case. docs/performance.md has the method.
"""

import argparse
import json
import multiprocessing
import os
import random
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection
from multiprocessing.synchronize import RLock
from pathlib import Path
from typing import Any

import model_cases
import torch
import torch._inductor.config
from torch import Tensor

Step = Callable[[], list[Tensor]]

PEERS = {"inductor": None, "max-autotune": "max-autotune-no-cudagraphs"}
"""Inductor's modes."""
LATENT_SIZES = [(height, width) for height in (32, 48, 64, 80, 96) for width in (40, 56, 72, 104)]
ROUNDS = 21
ROUNDS_SECONDS = 5
"""After which a slow case has no further round."""
REFEREE_SECONDS = 40
ATTENTION = re.compile(r"flash|fmha|sdpa|attention", re.IGNORECASE)
FOREIGN = re.compile(r"triton|::|void |cudnn|cutlass|nvjet|xmma|gemm|^sm\d|Memcpy|Memset")
"""In the names of kernels that are not warpsmith's."""


def error(got: list[Tensor], expected: list[Tensor]) -> float:
    squares = sum(float((a.float().cpu() - b.float().cpu()).square().sum()) for a, b in zip(got, expected, strict=True))
    return float((squares / sum(float(b.float().square().sum()) for b in expected)) ** 0.5)


def step_of(case: model_cases.Case, model: Callable[..., Tensor], dtype: torch.dtype) -> Step:
    """What is timed. It gives the result, or in training the gradients."""
    inputs = [x.to(dtype) if x.is_floating_point() and not case.trains else x for x in case.inputs]
    labels = torch.arange(len(inputs[0]), device="cuda")

    def infer() -> list[Tensor]:
        with torch.no_grad():
            return [model(*inputs)]

    def train() -> list[Tensor]:
        with torch.autocast("cuda", case.dtype, enabled=dtype != torch.float32, cache_enabled=False):
            loss = torch.nn.functional.cross_entropy(model(*inputs), labels)
        return list(torch.autograd.grad(loss, list(case.model.parameters())))

    return train if case.trains else infer


def replay_us(graph: torch.cuda.CUDAGraph) -> float:
    start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    graph.replay()
    start.record()
    graph.replay()
    stop.record()
    stop.synchronize()
    return 1e3 * float(start.elapsed_time(stop))


def kernels_of(graph: torch.cuda.CUDAGraph, most: int) -> dict[str, Any]:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        graph.replay()
        torch.cuda.synchronize()
    events = sorted(profile.key_averages(), key=lambda event: -event.device_time_total)
    outside = [event for event in events if FOREIGN.search(event.key) and not ATTENTION.search(event.key)]
    total = sum(event.device_time_total for event in events)
    return {
        "share_outside": round(sum(event.device_time_total for event in outside) / total, 3),
        "kernels": [[round(event.device_time_total), event.count, event.key[:100]] for event in events[:most]],
    }


@torch.no_grad()
def many_sizes(model: Callable[..., Tensor], eager: Callable[..., Tensor], home: Path) -> dict[str, Any]:
    differences = []
    for size in LATENT_SIZES:
        x = torch.randn(1, 4, *size, device="cuda").half().to(memory_format=torch.channels_last)
        differences.append(error([model(x)], [eager(x)]))
    return {
        "sizes": len(differences),
        "worst_difference": max(differences),
        "graphs": torch._dynamo.utils.counters["stats"]["unique_graphs"],
        "kernels_compiled": len(list((home / "kernels").iterdir())),
    }


def autotune_fairly(gpu: RLock) -> list[float]:
    """Returns a list that gains the seconds of each wait for another process."""
    from torch._inductor.kernel.conv import conv2d_template
    from torch._inductor.runtime.benchmarking import benchmarker

    benchmark, append = benchmarker.benchmark_gpu, conv2d_template.maybe_append_choice
    waits: list[float] = []

    def in_turn(function: Callable[[], Any], *arguments: Any, **keywords: Any) -> Any:
        """Inductor picks kernels by timing them, which would be unfair to it while another process does the same."""
        function()  # a first call may compile, which the others need not wait for
        start = time.perf_counter()
        with gpu:
            waits.append(time.perf_counter() - start)
            return benchmark(function, *arguments, **keywords)

    def ungrouped(choices: list[Any], **keywords: Any) -> Any:
        """Its Triton convolution reads out of bounds on large depthwise layers, where cuDNN is far faster anyway."""
        return append(choices, **keywords) if keywords["GROUPS"] == 1 else None

    vars(benchmarker)["benchmark_gpu"] = in_turn
    vars(conv2d_template)["maybe_append_choice"] = ungrouped
    return waits


def compiled(case: model_cases.Case, contender: str) -> Any:
    if contender == "eager":
        return case.model
    if contender in PEERS:
        return torch.compile(case.model, mode=PEERS[contender])
    import warpsmith.torch

    options: Any = {"math": "fast"} if contender == "fast" else None
    return torch.compile(case.model, backend=warpsmith.torch.backend, dynamic=case.dynamic, options=options)


def serve_timings(step: Step, saved: Path, kernels: int, parent: Connection) -> None:
    # cuDNN's choices are kept for each thread, so this new one searches now that the GPU is quiet.
    torch.backends.cudnn.benchmark = True
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    with torch.cuda.stream(stream), torch.autograd.set_multithreading_enabled(False):
        step()
        torch.cuda.reset_peak_memory_stats()
        held = torch.cuda.memory_allocated()
        step()
        peak = torch.cuda.max_memory_allocated() - held
        with torch.cuda.graph(graph, stream=stream):
            results = step()
    replay_us(graph)
    torch.save([tensor.cpu() for tensor in results], saved)
    parent.send({"peak_mib": peak >> 20})
    while parent.recv():
        parent.send(replay_us(graph))
    parent.send(kernels_of(graph, kernels) if kernels else {})


def referee(name: str, results: Path, parent: Connection) -> None:
    """Once it is told to, sends the errors of the results in that folder, and of eager mode, against f32."""
    torch.backends.cudnn.allow_tf32 = False
    case = model_cases.build(name)  # cuDNN's f32 kernels are far slower channels-last
    parent.recv()
    start = time.perf_counter()
    expected = [tensor.cpu() for tensor in step_of(case, case.model, torch.float32)()]
    errors = {path.stem: error(torch.load(path), expected) for path in sorted(results.glob("*.pt"))}
    case = model_cases.as_timed(case)
    errors.setdefault("eager", error(step_of(case, case.model, case.dtype)(), expected))
    print(f"{name}: the errors took {time.perf_counter() - start:.1f} s", file=sys.stderr)
    parent.send(errors)


def contend(name: str, contender: str, results: Path, kernels: int, gpu: RLock, parent: Connection) -> None:
    """Answers each of the parent's messages with one of its own."""
    home = Path(tempfile.mkdtemp(dir=results))
    os.environ.update(WARPSMITH_HOME=str(home), TORCHINDUCTOR_CACHE_DIR=str(home / "inductor"))
    os.environ.update(TRITON_CACHE_DIR=str(home / "triton"))
    contender, _, package = contender.partition("=")
    sys.path[:0] = [package] if package else []
    waits = autotune_fairly(gpu)
    torch.backends.cudnn.allow_tf32 = False
    case = model_cases.as_timed(model_cases.build(name))
    torch._inductor.config.freezing = not case.trains
    torch.backends.cudnn.benchmark = contender == "max-autotune"
    parent.send(torch.cuda.get_device_name())

    parent.recv()
    start = time.perf_counter()
    model = compiled(case, contender)
    step = step_of(case, model, case.dtype)
    step()[0].sum().item()
    row = {"first_result_s": round(time.perf_counter() - start - sum(waits), 1)}
    print(f"{name}: {contender} gave its first result after {row['first_result_s']} s", file=sys.stderr)
    step()  # a model that keeps state may be compiled again for its second call
    torch.cuda.empty_cache()
    parent.send(row | many_sizes(model, case.model, home) if case.dynamic and contender == "warpsmith" else row)

    parent.recv()
    with ThreadPoolExecutor(1) as thread:
        thread.submit(serve_timings, step, results / f"{contender}.pt", kernels, parent).result()


class Worker:
    """The parent's end of `contend` or `referee`."""

    def __init__(self, name: str, function: Callable[..., None], case: str, *settings: Any) -> None:
        context = multiprocessing.get_context("spawn")
        self.case, self.name, self.failed = case, name, False
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=function, args=(case, *settings, theirs))
        self.process.start()
        theirs.close()

    def tell(self, message: bool = True) -> "Worker":
        if self.process.is_alive():
            self.pipe.send(message)
        return self

    def answer(self, deadline: float | None = None) -> Any:
        """None once it has failed."""
        try:
            if not self.failed and self.pipe.poll(deadline and max(deadline - time.monotonic(), 0)):
                return self.pipe.recv()
        except (EOFError, OSError):
            pass
        if not self.failed:
            print(f"{self.case}: {self.name} failed, or took too long", file=sys.stderr)
        self.failed = True
        self.process.kill()
        self.process.join()
        return None


def race(rows: dict[Worker, dict[str, Any]]) -> dict[str, dict[str, Any]]:
    """Each measure of one case, by contender."""
    samples: dict[Worker, list[float]] = {contender: [] for contender in rows}
    for contender, row in rows.items():
        row |= contender.tell().answer() or {}
    start = time.monotonic()
    for turn in range(ROUNDS):
        if turn < 5 or time.monotonic() - start < ROUNDS_SECONDS:
            for contender in random.sample(list(rows), len(rows)):
                samples[contender].append(contender.tell().answer())
    measures: dict[str, dict[str, Any]] = {}
    for contender, row in rows.items():
        row |= contender.tell(False).answer() or {}
        if not contender.failed:
            for key, value in {"us": round(statistics.median(samples[contender]), 1), **row}.items():
                measures.setdefault(key, {})[contender.name] = value
    return measures


def summarise(cases: list[dict[str, Any]], peers: list[str]) -> None:
    for peer in peers:
        both = [case for case in cases if {peer, "warpsmith"} <= case.get("us", {}).keys()]
        for key, words in (("us", "time"), ("first_result_s", "wait for a first result")) if both else ():
            ratios = [max(case[key][peer], 0.1) / case[key]["warpsmith"] for case in both]
            each = " ".join(f"{ratio:.2f}" for ratio in ratios)
            mean = statistics.geometric_mean(ratios)
            print(f"{peer}'s {words} over warpsmith's: {each}; geometric mean {mean:.3f}", file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    names = f"of {', '.join(model_cases.MODELS)}; or a group: {', '.join(model_cases.GROUPS)}"
    parser.add_argument("cases", nargs="*", default=["torchvision"], metavar="MODEL:BATCH", help=names)
    parser.add_argument(
        "--peers",
        nargs="*",
        default=["eager", "inductor"],
        help="eager, inductor, max-autotune, fast (warpsmith with math=fast), "
        "or NAME=FOLDER for another build of the warpsmith package in that folder",
    )
    parser.add_argument(
        "--kernels",
        type=int,
        default=0,
        metavar="N",
        help="adds the N kernels with the most time (µs, launches, name), and the share of the time that is spent "
        "outside warpsmith's kernels and attention",
    )
    parser.add_argument("--seconds", type=float, default=1800, help="after which one that still compiles is left out")
    arguments = parser.parse_args()
    cases = [case for name in arguments.cases for case in model_cases.GROUPS.get(name, [name])]
    unknown = [case for case in cases if case.partition(":")[0] not in model_cases.MODELS]
    unknown += [peer for peer in arguments.peers if peer not in ("eager", "fast", *PEERS) and "=" not in peer]
    if unknown:
        parser.error(f"unknown: {', '.join(unknown)}")

    deadline, gpu = time.monotonic() + arguments.seconds, multiprocessing.get_context("spawn").RLock()
    with tempfile.TemporaryDirectory() as scratch:
        folders = {case: Path(tempfile.mkdtemp(dir=scratch)) for case in cases}
        referees = {case: Worker("f32", referee, case, folders[case]) for case in cases}
        everyone = [
            Worker(contender.partition("=")[0], contend, case, contender, folders[case], arguments.kernels, gpu)
            for case in cases
            for contender in ("warpsmith", *arguments.peers)
        ]
        devices = {contender.answer(deadline) for contender in everyone} - {None}
        for contender in everyone:
            contender.tell()
        rows = {contender: contender.answer(deadline) or {} for contender in everyone}
        results = []
        for case in cases:
            measures = race({contender: row for contender, row in rows.items() if contender.case == case})
            measures["error"] = referees[case].tell().answer(time.monotonic() + REFEREE_SECONDS) or {}
            results.append({"case": case, "device": ", ".join(devices), "torch": torch.__version__, **measures})
            print(json.dumps(results[-1]), flush=True)
        everyone += referees.values()
        for worker in everyone:
            worker.process.join()
    summarise(results, [peer.partition("=")[0] for peer in arguments.peers])
    sys.exit(any(worker.failed for worker in everyone))


if __name__ == "__main__":
    main()
