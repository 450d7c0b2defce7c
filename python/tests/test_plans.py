"""Plans, tuning and profiling, and the installed package itself."""

import pickle
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from conftest import COMMAND, SOURCE, exact, python, run, same

import warpsmith


def test_a_plan_runs_on_stored_shapes_and_makes_its_outputs(integers):
    plan = warpsmith.Plan("gemm f16 m=8 n=16 k=32 layout=nt beta=2 epilogue=copy:3", kernel="mma:tile=32x32x32")
    assert plan.kernel.startswith("mma:tile=32x32x32")
    a, b, c = (integers(*shape, dtype=torch.float16) for shape in [(8, 32), (16, 32), (8, 16)])
    d, copy = plan(a=a, b=b, c=c)
    same(d, torch.addmm(*exact(c, a, b.T), beta=2))
    same(copy, 3 * exact(d)[0])
    with pytest.raises(
        RuntimeError, match=r"b is float16 of shape \[32, 16\].*the plan is for float16 of shape \[16, 32\]"
    ):
        plan(a=a, b=b.T, c=c)
    with pytest.raises(TypeError, match="takes a, b, d, c, copy1"):
        plan(a=a, b=b)
    assert pickle.loads(pickle.dumps(plan.problem)) == plan.problem


def test_the_emulator_gives_no_times():
    with pytest.raises(warpsmith.InputError, match="results, not speed"):
        warpsmith.tune("gemm f32 m=8 n=8 k=8", device="emulator")


def test_calls_take_what_was_tuned(stand_in):
    code = """
import numpy as np, warpsmith
a = np.ones((64, 64), "float32")
with warpsmith.record() as problems:
    warpsmith.matmul(a, a), warpsmith.matmul(a, a)
(first,), (again,) = warpsmith.tune(problems), warpsmith.tune(problems)
assert first.candidates > 1 and again.candidates == 0
assert warpsmith.Plan(first.problem).kernel == first.kernel
timed = warpsmith.profile(first.problem, warmup=1, iterations=3)
assert abs(timed.us - first.us) < 0.01 and timed.flops == 2 * 64**3 and timed.bytes == 3 * a.nbytes
"""
    python(code, env=stand_in)


def test_other_threads_run_and_ctrl_c_works_while_it_compiles(tmp_path, monkeypatch):
    monkeypatch.setenv("WARPSMITH_HOME", str(tmp_path))
    code = """
import signal, threading, warpsmith
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
threading.Timer(0.5, lambda: print("compiling", flush=True)).start()
warpsmith.preload("conv f16 n=1 c=64 h=64 w=64 k=64 r=2:16 s=2:16", kernel="hopper:load=halo", device="emulator")
"""
    with subprocess.Popen(
        [sys.executable, "-c", code], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as child:
        assert child.stdout.readline() == "compiling\n"
        start = time.monotonic()
        child.send_signal(signal.SIGINT)
        assert "KeyboardInterrupt" in child.communicate()[1]
    assert time.monotonic() - start < 20


def test_importing_starts_nothing_else():
    code = """
import sys, warpsmith
print({"torch", "numpy", "jax"} & set(sys.modules), "libcuda" in open("/proc/self/maps").read())
"""
    assert python(code).strip() == "set() False"


def test_the_installed_command_runs_the_main_job_outside_the_checkout(tmp_path):
    package = Path(warpsmith.__file__).parent
    assert package != SOURCE / "python/warpsmith"
    assert warpsmith.__version__ in run(COMMAND, "--version").stdout
    done = run(COMMAND, "bench", package / "workloads/resnet50.csv", "--target", "h100", cwd=tmp_path)
    assert "24 rows are ready" in done.stdout
    assert "nothing was timed" in done.stderr


def test_pytorch_can_be_imported_afterwards():
    assert python("import warpsmith, torch; print(torch.ones(3).sum().item())").strip() == "3.0"
