"""Bundles, serving from one, and the installed C library. The bundles run on the stand-in driver."""

import csv
import os
import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from conftest import BUILD, COMMAND, SOURCE, run

import warpsmith
from warpsmith._arrays import type_name

LAYERS = """name,op,dtype,n,c,h,w,k,r,s,pad,stride,epilogue
"stem ""*/ \\",conv,f16,4,3,16,16,16,3,3,1,2,bias+relu
body,conv,f16,4,16,8,8,32,3,3,1,1,bias+relu
"""


@pytest.fixture
def bundle(tmp_path, stand_in):
    (tmp_path / "layers.csv").write_text(LAYERS)
    run(
        COMMAND,
        "export",
        tmp_path / "layers.csv",
        "--target",
        "h100",
        "--target",
        "a100",
        "-o",
        tmp_path / "model",
        env=stand_in,
    )
    return tmp_path / "model"


def test_resnet50s_bundle_is_small(tmp_path):
    run(COMMAND, "export", SOURCE / "workloads/resnet50.csv", "--target", "h100", "-o", tmp_path / "resnet50")
    files = [path for path in (tmp_path / "resnet50").rglob("*") if path.is_file()]
    assert sum(path.stat().st_size for path in files) < 2_000_000
    assert {path.read_bytes()[:4] for path in files if path.suffix == ".cubin"} == {b"\x7fELF"}


def build_example(bundle, tmp_path, stand_in):
    """The program, and an environment that has the driver alone."""
    run(
        "cmake",
        "-S",
        SOURCE / "examples/bundle",
        "-B",
        tmp_path / "build",
        f"-DBUNDLE={bundle}",
        f"-DCMAKE_PREFIX_PATH={BUILD / 'wheels/nvidia/cu13'}",
        "-DCMAKE_BUILD_TYPE=Debug",
        "-DCMAKE_CXX_FLAGS_DEBUG=",
    )
    run("cmake", "--build", tmp_path / "build", "--parallel", os.cpu_count())
    return tmp_path / "build/run_layer", {**stand_in, "LD_LIBRARY_PATH": str(BUILD / "stand-in/cuda")}


def test_a_c_program_needs_only_the_bundle_and_the_driver(tmp_path, bundle, stand_in):
    program, environment = build_example(bundle, tmp_path, stand_in)
    assert not any(
        name in run("ldd", tmp_path / "build/bundle/libmodel.so").stdout
        for name in ("warpsmith", "nvrtc", "fmt", "sqlite")
    )
    layers = dict(line.split("\t") for line in run(program).stdout.splitlines())
    assert list(layers) == ['stem "*/ \\', "body"]

    for gpu, family in (("h100", "hopper"), ("a100", "mma")):
        for problem, (c, size, k, stride) in zip(layers.values(), [(3, 16, 16, 2), (16, 8, 32, 1)], strict=True):
            for batch in (4, 3):
                x, w, bias = (
                    torch.randint(-3, 4, shape).half() for shape in [(batch, size, size, c), (k, 3, 3, c), (k,)]
                )
                for name, tensor in (("x", x), ("w", w), ("bias", bias)):
                    tensor.numpy().tofile(tmp_path / name)
                done = run(
                    program,
                    problem.replace("n=4", f"n={batch}"),
                    cwd=tmp_path,
                    env={**environment, "STAND_IN_GPUS": gpu},
                )
                y = (
                    F.conv2d(x.movedim(3, 1).float(), w.movedim(3, 1).float(), bias.float(), stride, 1)
                    .relu()
                    .movedim(1, 3)
                )
                np.testing.assert_array_equal(np.fromfile(tmp_path / "y", "float16"), y.flatten())
        assert done.stdout.startswith(family)

    assert (
        "no bundled kernel can run gemm f64" in run(program, "gemm f64 m=8 n=8 k=8", env=environment, status=4).stderr
    )
    assert "(sm_75)" in run(program, layers["body"], env={**environment, "STAND_IN_GPUS": "t4"}, status=4).stderr
    assert "k is missing" in run(program, "gemm f16 m=8 n=8", env=environment, status=2).stderr


KINDS = [
    "gemm f16 m=8 n=64 k=256 layout=nt b_type=u4 b_block=1x128",
    "gemm s8 m=24 n=32 k=256 layout=nt a_block=1x128 b_block=128x128 out=f32",
    "gemm f16 m=24 n=32 k=64 layout=nt groups=3",
    "gemm f16 m=24 n=32 k=64 invariant=1",
    "groupnorm f16 n=2 c=16 h=5 w=5 groups=4 moments=out epilogue=scale+silu",
    "layernorm f16 n=6 c=32 kind=dgrad affine=1",
    "maxpool f16 n=1 c=8 h=6 w=6 r=3 s=3 stride=2 kind=dgrad",
    "conv f16 n=2 c=32 h=8 w=8 k=16 r=3 s=3 pad=1 norm=group norm_groups=4 prologue=silu epilogue=moments",
]


def test_a_bundle_gives_the_librarys_bits_for_each_kind_of_problem(tmp_path, stand_in):
    rows = [dict(word.split("=") for word in "op={} dtype={} {}".format(*kind.split(" ", 2)).split()) for kind in KINDS]
    with (tmp_path / "layers.csv").open("w") as file:
        writer = csv.DictWriter(file, sorted(set().union(*rows)))
        writer.writeheader()
        writer.writerows(rows)
    run(COMMAND, "export", tmp_path / "layers.csv", "--target", "h100", "-o", tmp_path / "model", env=stand_in)
    program, environment = build_example(tmp_path / "model", tmp_path, stand_in)
    random = np.random.default_rng(0)
    for problem in KINDS:
        operands = warpsmith.Problem(problem).operands
        arrays = {each.name: random.integers(1, 5, each.shape).astype(type_name(each.dtype)) for each in operands}
        if "offsets" in arrays:
            arrays["offsets"][:] = 5, 5, 24
        for name, array in arrays.items():
            array.tofile(tmp_path / name)
        kernel = run(program, problem, cwd=tmp_path, env=environment).stdout.split()[0]
        warpsmith.Plan(problem, kernel=kernel, device="emulator")(**arrays)
        for name in (each.name for each in operands if each.is_output):
            assert (tmp_path / name).read_bytes() == arrays[name].tobytes(), f"{name} of {problem}"


SERVE = """
import hashlib, os, numpy as np, warpsmith
random = np.random.default_rng(0)
x, w, b = (random.normal(size=s).astype("float16") for s in [(4, 8, 8, 16), (32, 3, 3, 16), (32,)])
x, w = (np.moveaxis(t, 3, 1) for t in (x, w))
for _ in range(8):
    if os.fork() == 0:
        results = [warpsmith.conv(images, w, b, padding=1, activation="relu") for images in (x, x[:3, :, :5])]
        digest = hashlib.sha256(b"".join(y.tobytes() for y in results)).hexdigest()
        os.write(1, f"{digest} {np.abs(results[0]).max() > 1} {'nvrtc' in open('/proc/self/maps').read()}\\n".encode())
        os._exit(0)
assert all(os.wait()[1] == 0 for _ in range(8))
"""


def test_forked_workers_serve_from_a_bundle_with_no_home_and_no_compiler(bundle, tmp_path):
    environment = {
        "PATH": os.environ["PATH"],
        "LD_LIBRARY_PATH": str(BUILD / "stand-in/cuda"),
        "WARPSMITH_BUNDLES": str(bundle),
        "WARPSMITH_COMPILE": "0",
    }
    before = sorted(tmp_path.rglob("*"))
    lines = run(sys.executable, "-c", SERVE, env=environment, cwd=tmp_path).stdout.splitlines()
    assert len(lines) == 8
    assert [line.split()[1:] for line in set(lines)] == [["True", "False"]]
    assert sorted(tmp_path.rglob("*")) == before


def test_the_installed_library_is_found_by_cmake_and_pkg_config(tmp_path):
    run("cmake", "--install", BUILD, "--prefix", tmp_path / "first")
    prefix = (tmp_path / "first").rename(tmp_path / "moved")
    example = SOURCE / "examples/linear.c"
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.20)\nproject(user C)\nfind_package(warpsmith 0.1 REQUIRED)\n"
        f'add_executable(user "{example}")\ntarget_link_libraries(user warpsmith::warpsmith)\n'
    )
    run("cmake", "-S", tmp_path, "-B", tmp_path / "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", tmp_path / "build")
    assert "gives the same" in run(tmp_path / "build/user").stdout
    flags = run("pkg-config", "--cflags", "--libs", prefix / "lib/pkgconfig/warpsmith.pc").stdout.split()
    run("cc", "-std=c99", "-pedantic-errors", example, *flags, "-o", tmp_path / "plain")
