"""Times whole models under CUDA graphs: warpsmith's back end, eager PyTorch, and Inductor's max-autotune.

Each case has a process of its own. They compile at the same time, and then have the GPU in turn.
It prints one JSON object for each. docs/performance.md has the method.
"""

import argparse
import copy
import json
import multiprocessing
import os
import random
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

import torch
import torch._inductor.config
import torchvision
from torch import Tensor, nn
from torch._inductor.async_compile import AsyncCompile
from torch._inductor.kernel.conv import conv2d_template
from torch._inductor.runtime.benchmarking import benchmarker
from vae_decoder import decoder

import warpsmith

Model = Callable[[Tensor], Tensor]

IMAGE = (3, 224, 224)
SHAPES = {
    "resnet50": IMAGE,
    "mobilenet_v2": IMAGE,
    "convnext_tiny": IMAGE,
    "r3d_18": (3, 16, 112, 112),
    "vae": (4, 64, 72),
}
CASES = [f"{name}:{batch}" for name in SHAPES for batch in ((1,) if name == "vae" else (1, 32))]
LATENT_SIZES = [(height, width) for height in (32, 48, 64, 80, 96) for width in (40, 56, 72, 104)]
ROUNDS = 21


def build(name: str, x: Tensor) -> nn.Module:
    """With random weights. Batch norm takes its statistics from `x`, or activations would vanish or overflow."""
    model: nn.Module = (decoder() if name == "vae" else torchvision.models.get_model(name)).cuda()
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d | nn.BatchNorm3d):
            module.momentum = 1.0
    model.train()(x)
    return model.eval()


def error(got: Tensor, expected: Tensor) -> float:
    return float((got.float() - expected).norm() / expected.norm())


def capture(model: Model, x: Tensor) -> tuple[torch.cuda.CUDAGraph, Tensor]:
    graph = torch.cuda.CUDAGraph()
    for _ in range(2):
        model(x)
    with torch.cuda.graph(graph):
        result = model(x)
    return graph, result


def replay_us(graph: torch.cuda.CUDAGraph) -> float:
    start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    graph.replay()
    start.record()
    graph.replay()
    stop.record()
    stop.synchronize()
    return 1e3 * float(start.elapsed_time(stop))


def slowest_kernels(graph: torch.cuda.CUDAGraph) -> dict[str, int]:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        graph.replay()
        torch.cuda.synchronize()
    events = sorted(profile.key_averages(), key=lambda event: -event.device_time_total)
    return {event.key[:72]: round(event.device_time_total) for event in events if event.device_time_total >= 1}


@torch.no_grad()
def race(models: dict[str, Model], x: Tensor, expected: Tensor) -> dict[str, Any]:
    captured = {name: capture(model, x) for name, model in models.items()}
    samples: dict[str, list[float]] = {name: [] for name in models}
    for _ in range(ROUNDS):
        for name in random.sample(list(models), len(models)):
            samples[name].append(replay_us(captured[name][0]))
    return {
        "us": {name: round(statistics.median(times), 1) for name, times in samples.items()},
        "error": {name: error(result, expected) for name, (_, result) in captured.items()},
        "kernels_us": slowest_kernels(captured["warpsmith"][0]),
    }


def many_sizes(model: Model, eager: Model, home: Path) -> dict[str, Any]:
    differences = []
    for size in LATENT_SIZES:
        x = torch.randn(1, 4, *size, device="cuda").half().to(memory_format=torch.channels_last)
        differences.append(error(model(x), eager(x).float()))
    return {
        "sizes": len(differences),
        "worst_difference": max(differences),
        "graphs": torch._dynamo.utils.counters["stats"]["unique_graphs"],
        "kernels": len(list((home / "kernels").iterdir())),
    }


def autotune_in_turns(gpu: RLock) -> None:
    """Inductor picks kernels by timing them, which would be unfair to it while another case does the same."""
    benchmark = benchmarker.benchmark_gpu

    def in_turn(function: Callable[[], Any], *arguments: Any, **keywords: Any) -> Any:
        function()  # a first call may compile, which the other cases need not wait for
        with gpu:
            return benchmark(function, *arguments, **keywords)

    vars(benchmarker)["benchmark_gpu"] = in_turn


def compile_politely() -> None:
    """Triton's compilers would otherwise starve the case that has the GPU. They inherit this thread's priority."""
    os.nice(19)
    AsyncCompile.warm_pool()


def skip_grouped_templates() -> None:
    """Inductor's Triton convolution reads out of bounds on large depthwise layers, where cuDNN is far faster anyway."""
    append = conv2d_template.maybe_append_choice

    def ungrouped(choices: list[Any], **keywords: Any) -> Any:
        return append(choices, **keywords) if keywords["GROUPS"] == 1 else None

    vars(conv2d_template)["maybe_append_choice"] = ungrouped


@torch.no_grad()
def measure(case: str, peers: list[str], home: Path, gpu: RLock, parent: Connection) -> None:
    os.environ.update(WARPSMITH_HOME=str(home), TORCHINDUCTOR_CACHE_DIR=str(home / "inductor"))
    autotune_in_turns(gpu)
    skip_grouped_templates()
    with ThreadPoolExecutor(1) as thread:
        thread.submit(compile_politely).result()
    torch._inductor.config.freezing = True
    torch.backends.cudnn.allow_tf32 = False
    torch.manual_seed(0)
    name, _, batch = case.partition(":")
    images = torch.randn(max(int(batch), 1 if name == "vae" else 8), *SHAPES[name], device="cuda")
    layout = torch.channels_last if images.ndim == 4 else torch.channels_last_3d
    model, x = build(name, images).half(), images[: int(batch)].half().contiguous(memory_format=layout)
    expected = copy.deepcopy(model).float()(x.float())
    model._apply(lambda tensor: tensor.contiguous(memory_format=layout) if tensor.ndim == x.ndim else tensor)

    dynamic = name == "vae"
    models: dict[str, Model] = {
        "warpsmith": torch.compile(copy.deepcopy(model), backend="warpsmith", dynamic=dynamic),
        "eager": model,
        "max-autotune": torch.compile(copy.deepcopy(model), mode="max-autotune-no-cudagraphs"),
    }
    models = {key: models[key] for key in ("warpsmith", *peers)}
    row: dict[str, Any] = {"case": case, "device": torch.cuda.get_device_name(), "first_result_s": {}}
    for key, contender in models.items():
        torch.backends.cudnn.benchmark = key == "max-autotune"
        start = time.perf_counter()
        contender(x).sum().item()
        row["first_result_s"][key] = round(time.perf_counter() - start, 1)
        print(f"{case}: {key} gave its first result after {row['first_result_s'][key]} s", file=sys.stderr)
        if key == "warpsmith" and dynamic:
            row |= many_sizes(contender, model, home)

    parent.send("ready")
    parent.recv()
    # cuDNN's choices are kept for each thread, so a new one searches now that the GPU is quiet.
    torch.backends.cudnn.benchmark = True
    with ThreadPoolExecutor(1) as thread:
        parent.send(row | thread.submit(race, models, x, expected).result())


def take_turn(case: str, pipe: Connection) -> bool:
    try:
        pipe.recv()
        pipe.send("go")
        print(json.dumps(pipe.recv()), flush=True)
    except (EOFError, OSError):
        print(f"{case} failed, or took too long", file=sys.stderr)
        return False
    return True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES, metavar="MODEL:BATCH", help=" ".join(CASES))
    parser.add_argument("--peers", nargs="*", default=["eager", "max-autotune"], choices=["eager", "max-autotune"])
    parser.add_argument(
        "--seconds", type=float, default=1800, help="after which a case that still compiles is left out"
    )
    arguments = parser.parse_args()
    context, deadline = multiprocessing.get_context("spawn"), time.monotonic() + arguments.seconds
    with tempfile.TemporaryDirectory() as scratch:
        children, gpu = {}, context.RLock()
        for index, case in enumerate(arguments.cases):
            pipe, theirs = context.Pipe()
            home = Path(scratch, str(index))
            process = context.Process(target=measure, args=(case, arguments.peers, home, gpu, theirs))
            process.start()
            theirs.close()
            children[case] = process, pipe
        for process, pipe in children.values():
            if not pipe.poll(max(deadline - time.monotonic(), 0)):
                process.kill()
        finished = sum(take_turn(case, pipe) for case, (_, pipe) in children.items())
        for process, _ in children.values():
            process.join()
    sys.exit(finished < len(children))


if __name__ == "__main__":
    print(f"warpsmith {warpsmith.__version__}, PyTorch {torch.__version__}", file=sys.stderr)
    main()
