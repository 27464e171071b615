#!/bin/sh
# Made work/ and ended/ in this directory. `hdcn` must be commit 5530c5d, so recipe fields have its names.
set -eu
cd "$(dirname "$0")"
images=../../../tools/hdcn/samples/train
small="--set depth=3 --set width=4 --set batch=4"
soap="--validation ../validation --images $images --precision fp32 --set patch=16 --set warmup=2 --set refresh_every=100"
paper="$small --set patch=8 --set stride=80 --set variants=1 --set stage1_end=2 --set stage2_end=4 --set stage3_end=6"
paper="$paper --set drop_every=3 --validation ../validation"

# Trains run $1 to its end and keeps the weights, then leaves it paused at iteration 3.
train() {
    name=$1
    shift
    hdcn train "$@" --run complete
    cp "$(ls -v complete/snapshots/*.caffemodel | tail -n 1)" "ended/$name.caffemodel"
    rm -r complete
    hdcn train "$@" --run "work/runs/$name" --iterations 3
}

mkdir -p ended
hdcn data $paper --images $images
train paper $paper --set epoch=2
train fast --recipe fast $soap $small --set budget_megapixels=0.01 --set reductions=2
train photo --recipe photo $soap $small --set budget_megapixels=0.01 --set pages=2
train tune $soap --weights ended/fast.caffemodel --set budget_megapixels=0.01
hdcn train $paper --hours 0.005 --run work/runs/hours --iterations 3
hdcn train $paper --set epoch=1 --run work/runs/finished
find work -name .lock -o -name .hdcn-runs -o -name .hdcn-caffe -o -name caffe.log -o -name curves.svg | xargs rm -r
