"""Times a warm eager convolution's call on the host, beside PyTorch's, and one kernel from Python and the command.

It prints one JSON object for each. docs/performance.md has the method.
"""

import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

import warpsmith

Convolution = Callable[..., Tensor]

ROUNDS, CALLS = 101, 200
LAYER = "conv f16 n=32 c=128 h=28 w=28 k=128 r=3 s=3 pad=1 epilogue=bias+relu"


def image(*shape: int) -> Tensor:
    return torch.randn(shape, device="cuda").half().contiguous(memory_format=torch.channels_last)


def host_us(convolve: Convolution, x: Tensor, weight: Tensor, bias: Tensor | None) -> float:
    """The calls are too few to fill the driver's queue, so none waits for the GPU."""
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(CALLS):
        convolve(x, weight, bias, 1, 1)
    return 1e6 * (time.perf_counter() - start) / CALLS


def main() -> None:
    device = torch.cuda.get_device_name()
    contenders: dict[str, Convolution] = {"warpsmith": warpsmith.conv, "torch": F.conv2d}
    x, weight = image(1, 64, 8, 8), image(64, 64, 3, 3)
    for case, bias in (("plain", None), ("bias", torch.randn(64, device="cuda").half())):
        rounds = [[host_us(each, x, weight, bias) for each in contenders.values()] for _ in range(ROUNDS)]
        medians = (round(statistics.median(times), 2) for times in zip(*rounds, strict=True))
        print(json.dumps({"case": case, "device": device, "host_us": dict(zip(contenders, medians, strict=True))}))

    bench = [sys.executable, "-m", "warpsmith", "bench", LAYER, "--no-tune", "--json"]
    command = json.loads(subprocess.run(bench, check=True, stdout=subprocess.PIPE).stdout)
    python = warpsmith.profile(warpsmith.Plan(LAYER), warmup=10, iterations=100)
    print(
        json.dumps({"case": LAYER, "device": device, "us": {"python": round(python.us, 2), "command": command["us"]}})
    )


if __name__ == "__main__":
    main()
