#!/bin/sh
# Made work/ and ended/ in this directory, and ../validation. `hdcn` must be commit 3e1811a, so recipe fields have its names.
set -eu
cd "$(dirname "$0")"
samples=../../../tools/hdcn/samples
mkdir -p ../validation ended
python -c "from PIL import Image; Image.open('$samples/test/camera.png').crop((200, 100, 232, 132)).save('../validation/face.png')"
small="--set depth=3 --set width=4 --set batch=4"
paper="$small --set patch=8 --set stride=80 --set variants=1 --set epoch=2 --set drop_every=3"
paper="$paper --set stage1_end=2 --set stage2_end=4 --set stage3_end=6"
fast="--recipe fast $small --set patch=16 --set budget_megapixels=0.01 --set reductions=2 --set warmup=2"
fast="$fast --set refresh_every=100 --images $samples/train --precision fp32"
train="hdcn train --validation ../validation"

hdcn data $paper --images $samples/train
$train $paper --run complete-paper
$train $fast --run complete-fast
cp complete-paper/snapshots/iter_12.caffemodel ended/paper.caffemodel
cp complete-fast/snapshots/iter_10.caffemodel ended/fast.caffemodel
$train $paper --iterations 3
$train $fast --iterations 3
$train $paper --iterations 3 --weights ended/paper.caffemodel --run work/runs/continued
rm -r complete-*
find work -name .lock -o -name .hdcn-caffe -o -name caffe.log -o -name curves.svg | xargs rm -r
