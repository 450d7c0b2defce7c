#!/usr/bin/env bash
# lint.sh BUILD_FOLDER checks every source file; lint.sh --format rewrites their layout.
# `make lint` configures BUILD_FOLDER/commands, which has a command for each file even if the build joins them.
set -euo pipefail
cd "$(dirname "$0")/.."

sources() {
  find include src kernels cli runtime python/core tests examples -type f -regex '.*\.\(c\|h\|cpp\|hpp\|cuh\)' -print0
}
tidy=$(command -v clang-tidy-22 || echo clang-tidy)

if [[ $1 == --format ]]; then
  sources | xargs -0 clang-format -i
  ruff check --fix-only --quiet . && ruff format --quiet .
  exit
fi
build=$1

sources | xargs -0 clang-format --dry-run --Werror
shellcheck scripts/*.sh .ci/run
ruff check .
ruff format --check .
mypy

# Device code is checked as the emulator compiles it, for one kernel of each kind.
lint=$build/lint
rm -rf "$lint" && mkdir -p "$lint"
cp -r kernels "$lint" && cp src/device/emulator/ptx/* "$lint/kernels/ptx"
emit() { # NAME PROBLEM KERNEL FILE...
  printf '#include "%s"\n' "${@:4}" > "$lint/$1.cpp"
  "$build/warpsmith" emit "$2" --kernel "$3" --target h100 | sed '1,/"generated.cu"$/d' >> "$lint/$1.cpp"
}
conv='conv f16 n=8 c=64 h=32 w=32 k=64 r=3 s=3 pad=1 epilogue=bias+residual+copy:2+gelu'
emit matrix 'gemm bf16 m=512 n=512 k=512 out=f32 epilogue=row_bias' hopper:split=1 hopper.cuh load/matrix.cuh
emit gathered 'gemm f16 m=512 n=90 k=130 epilogue=silu' hopper:gather=1,tile=128x128x64 hopper.cuh load/gathered.cuh
emit nibbles 'gemm f16 m=8 n=512 k=2048 layout=nt b_type=u4 b_block=1x128' hopper:split=2,serial=1 hopper_products.cuh \
  measure/expand.cuh
emit experts 'gemm e4m3 m=512 n=512 k=512 layout=nt a_block=1x128 b_block=128x128 groups=8' hopper hopper_products.cuh
emit im2col "$conv" hopper:load=im2col,split=1 hopper.cuh load/im2col.cuh
emit halo "$conv+moments" hopper:load=halo,moments=fused hopper.cuh load/halo.cuh
emit wgrad 'conv f16 n=8 c=64 h=32 w=32 k=64 r=3 s=3 kind=wgrad' hopper:passes=1 hopper.cuh load/wgrad.cuh
emit winograd "$conv math=fast" winograd=4 winograd.cuh passes/{winograd,factors}.cuh
emit mma "$conv" mma:split=2,serial=1 tiled.cuh mma/warp.cuh passes/{reduce,packing,folding}.cuh depthwise.cuh
emit simt "$conv" simt:split=1 tiled.cuh mma/fma.cuh measure/reference.cuh depthwise_wgrad.cuh
emit doubles 'gemm f64 m=512 n=512 k=512' mma:split=1 tiled.cuh mma/doubles.cuh dots.cuh passes/{col2im,unfold,interleave}.cuh
emit groups 'conv f16 n=8 c=64 h=32 w=32 k=64 r=3 s=3 groups=16' groups groups.cuh groups_wgrad.cuh planes.cuh
emit groups_tma 'conv f16 n=8 c=64 h=32 w=32 k=64 r=3 s=3 groups=16 epilogue=bias+gate+copy:2' groups_tma groups_tma.cuh
emit stem 'conv f16 n=8 c=3 h=32 w=32 k=64 r=3 s=3' stem stem.cuh
emit pool 'maxpool f16 n=8 c=64 h=32 w=32 r=3 s=3' direct pool/channels.cuh probes.cuh
emit strips 'avgpool f16 n=8 c=64 h=32 w=32 r=3 s=3 pad=1 layout=nchw' direct:pixels=4 pool/strips.cuh
emit pool_gradient 'maxpool f16 n=8 c=64 h=32 w=32 r=3 s=3 stride=2 kind=dgrad' passes=1 pool_gradient/gather.cuh
emit image_norm 'groupnorm f16 n=2 c=64 h=8 w=8 groups=8 moments=out epilogue=scale+residual+copy:2' norm:passes=1 \
  norm/{images,join}.cuh measure/statistics.cuh
emit pixel_norm 'layernorm f16 n=8 c=1024 epilogue=scale+bias' norm:sharers=64 norm/pixels.cuh
linkage=-misc-use-internal-linkage,-misc-use-anonymous-namespace # these take .cuh files for sources
find "$lint" -name '*.cpp' -print0 | xargs -0 -P "$(nproc)" -I{} \
  "$tidy" --quiet --config-file=.clang-tidy --checks="$linkage" {} --  \
  -std=c++20 -I"$lint/kernels" -Isrc -Itests/kernels

# At its default of 225,000 nodes a function, the path analyser alone takes a quarter of an hour on two cores.
# libstdc++ 12's stable_sort calls a function that it has itself deprecated, and the build's flags may be GCC's.
extra=(-Xclang -analyzer-config -Xclang "max-nodes=${ANALYSER_NODES:-20000}" -Wno-deprecated-declarations
  -Wno-unknown-warning-option)
find src cli runtime python/core tests examples -name '*.cpp' -not -path 'examples/aoti/*' -print0 |
  xargs -0 -P "$(nproc)" -n 1 "$tidy" --quiet -p "$build/commands" "${extra[@]/#/--extra-arg=}" 2>&1 |
  { grep -v ' warnings\? generated\.$' || true; }

# examples/aoti has a build of its own, on libtorch. conda keeps those headers in the environment's own folder.
mapfile -t torch_headers < <(python -c 'import sys, torch; print(torch.__path__[0], sys.prefix, sep="\n")')
torch_headers=("${torch_headers[@]/%//include}")
find examples/aoti -name '*.cpp' -print0 | xargs -0 -P "$(nproc)" -I{} \
  "$tidy" --quiet {} -- -std=c++20 -Iinclude "${torch_headers[@]/#/-isystem}" "${extra[@]}"
