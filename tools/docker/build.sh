#!/bin/sh
# Builds hdcn-caffe. The variant is the argument, or else the one that suits this machine's newest GPU.
# The Dockerfile's other build arguments are taken from the environment.
set -eu
cd "$(dirname "$0")/../.."

query_gpus() { nvidia-smi --query-gpu="$1" --format=csv,noheader 2>/dev/null; }
# Prints the largest major version among the GPUs, or nothing if there is no GPU or the driver lacks the query.
get_major_version() { query_gpus "$1" | sed -n 's/^\([0-9][0-9]*\)\..*/\1/p' | sort -n | tail -n 1; }
driver=$(get_major_version driver_version)
capability=$(get_major_version compute_cap)
# A driver too old for compute_cap supports nothing newer than Ampere, so Ampere is recognized by name.
if [ -z "$capability" ] && query_gpus name | grep -Eq '(^| )(A[0-9]+|RTX 30[5-9]0)'; then
    capability=8
fi

variant=${1:-}
if [ -z "$variant" ]; then
    if [ -z "$driver" ]; then
        variant=cpu
        echo "No NVIDIA GPU found: building the CPU variant. For another machine, give VARIANT=caffe or torch."
    elif [ "${capability:-0}" -ge 8 ]; then
        variant=torch
    else
        variant=caffe
    fi
fi

# PyTorch's default wheel is for CUDA 13, which needs driver 580. CUDA 12 needs 525, and its wheels end at 2.14.1.
if [ "$variant" = torch ] && [ -z "${TORCH:-}" ] && [ "${driver:-580}" -lt 580 ]; then
    if [ "$driver" -lt 525 ]; then
        echo "No PyTorch that hdcn supports runs on driver $driver: upgrade it to 525 or later." >&2
        exit 1
    fi
    TORCH=torch==2.14.1+cu126
    [ "${capability:-0}" -lt 10 ] || TORCH=torch==2.11.0+cu128 # CUDA 12.6 has no code for Blackwell
    if [ -z "${PIP_EXTRA_INDEX_URL:-}" ]; then
        echo "Driver $driver needs $TORCH, which only PyTorch's own index has: set PIP_EXTRA_INDEX_URL to" \
            "the address that PyTorch's install page gives for ${TORCH#*+}." >&2
        exit 1
    fi
    export TORCH
    echo "Driver $driver: using $TORCH"
fi

set -- --build-arg "VARIANT=$variant"
for name in CAFFE_BASE CAFFE_PYTHON MODERN_BASE TORCH PIP_EXTRA_INDEX_URL; do
    value=$(printenv "$name" || true)
    [ -z "$value" ] || set -- "$@" --build-arg "$name=$value"
done
echo "Building hdcn-caffe, variant $variant"
DOCKER_BUILDKIT=1 exec "${DOCKER:-docker}" build "$@" --tag hdcn-caffe .
