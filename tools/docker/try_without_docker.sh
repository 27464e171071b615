#!/bin/bash
# Builds and runs the image with buildah on a debootstrapped Debian 12, for a machine with no Docker engine and no
# image registry. Needs root, buildah and debootstrap. The argument is the variant: cpu (the default) or torch.
# DEBIAN names a directory in which to keep the base between runs.
set -euo pipefail
cd "$(dirname "$0")/../.."
variant=${1:-cpu}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
buildah=(buildah --root "$scratch/storage" --runroot "$scratch/run" --storage-driver vfs)
export BUILDAH_ISOLATION=chroot

debian=${DEBIAN:-$scratch/base}
[ -e "$debian/usr/bin/python3" ] ||
    debootstrap --variant=minbase --include=python3-venv,ca-certificates bookworm "$debian" >"$scratch/log"
cp /etc/ssl/certs/ca-certificates.crt "$debian/etc/ssl/certs/" # a private authority's too, if there is one
[ -z "${PIP_FIND_LINKS:-}" ] || cp -rLT "$PIP_FIND_LINKS" "$debian/wheels"
base=$("${buildah[@]}" from scratch)
"${buildah[@]}" add --quiet "$base" "$debian" /
"${buildah[@]}" config --env PATH=/usr/bin:/bin --env PIP_FIND_LINKS=/wheels \
    --env SSL_CERT_FILE=/etc/ssl/certs/ca-certificates.crt --env PIP_CERT=/etc/ssl/certs/ca-certificates.crt "$base"
"${buildah[@]}" commit --quiet --rm "$base" localhost/base
"${buildah[@]}" bud --pull-never --build-arg "VARIANT=$variant" --build-arg MODERN_BASE=localhost/base \
    --build-arg CAFFE_BASE=localhost/base --tag hdcn-caffe .
container=$("${buildah[@]}" from --pull-never hdcn-caffe)

results="$scratch/my results"
install -d -o 1234 -g 1234 "$results"
entry=(/opt/python/bin/python /opt/hdcn/tools/docker/entry.py)
samples=/opt/hdcn/tools/hdcn/samples
training_settings=("IMAGES=$samples/train" "VALIDATION=$samples/test")
sample_settings=("${training_settings[@]}" "SETS=$samples/test" SCALES=2)
recipe="SET=depth=4 width=8 batch_size=6 patch_size=15 variants=2 iterations_per_epoch=60"
run_container() { "${buildah[@]}" run "${options[@]}" "$container" -- "${entry[@]}" "$@" 2>&1 | tee "$scratch/log"; }
assert_logged() { grep -q "$1" "$scratch/log" || { echo "FAILED: expected '$1'"; exit 1; }; }
# Prints the process ID of the entry point among the descendants of process $1.
find_entry_point() {
    pgrep --parent "$1" --uid 1234 || for child in $(pgrep --parent "$1"); do find_entry_point "$child"; done
}

options=()
if [ "$variant" = torch ]; then
    echo "== without a GPU it refuses; the rest runs with that guard off"
    run_container all && exit 1
    assert_logged "no GPU can be used"
    options=(--env HDCN_NEEDS_GPU=)
fi

echo "== with nothing mounted, it says twice how to resume and how to copy the results out"
run_container data train "${training_settings[@]}" "$recipe" ITERATIONS=1
test "$(grep -c "docker cp" "$scratch/log")" = 2

"${buildah[@]}" config --volume /work- "$container" # unlike Docker, buildah would lay the image's volume over ours
options+=(--volume "$results:/work")

echo "== SIGTERM to the entry point, which is what docker stop sends, saves a checkpoint"
run_container "${sample_settings[@]}" "$recipe" &
until [ -e "$results/runs/paper/log.csv" ]; do
    kill -0 $!
    sleep 0.1
done
kill -TERM "$(find_entry_point $!)"
wait $! && exit 1
assert_logged "trains: "
assert_logged "stopped with a \(snapshot\|checkpoint\)"

echo "== the same command resumes, and ends with the benchmark"
run_container "${sample_settings[@]}" "$recipe"
assert_logged "resuming at iteration"
assert_logged "the same command resumes"
assert_logged "iteration 2100; .*engine"

echo "== an hdcn command; everything belongs to the directory's owner"
run_container upscale "$samples/test/camera.png" -o /work/large.png
test -s "$results/large.png"
test -z "$(find "$results" ! -user 1234)"

echo "The $variant variant works."
