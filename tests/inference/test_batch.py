"""`hdcn upscale`: output names, directories, errors and concurrency. The weights are zero, so outputs are bicubic."""

import os
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import hdcn
from hdcn.cli.console import format_error
from hdcn.errors import ArgumentError, DatasetError, ImageDecodeError, ImageEncodeError, OutputError, OutputExistsError
from hdcn.inference import batch
from hdcn.inference.batch_plan import BatchRequest
from hdcn.inference.model import Model
from hdcn.inference.sizes import TargetSize
from hdcn.utils.files import PARTIAL_SUFFIX, write_via_temporary_file
from hdcn.utils.machine import get_thread_count
from helpers import HDCN_COMMAND, get_cli_error, read_astronaut_image, run_cli, run_cli_successfully
from image_helpers import WEIGHTS_OPTIONS, enter_empty_directory, get_upscale_error_line, run_upscale

FACE = read_astronaut_image()[80:100, 190:220]
ZERO_WEIGHTS = "../bicubic.caffemodel"

BLOCKING_UPSCALE = """import sys
from hdcn.cli import main
from hdcn.inference.model import Model

def block(*args, **options):
    print("blocked", flush=True)
    sys.stdin.read()

Model.upscale_pixels = block
main(sys.argv[1:])"""


@pytest.fixture(autouse=True)
def directory_with_image(tmp_path, monkeypatch):
    enter_empty_directory(tmp_path, monkeypatch)
    save_images("a.png")


@pytest.fixture
def forbid_upscaling(monkeypatch):
    monkeypatch.setattr(Model, "upscale_pixels", lambda *_, **__: pytest.fail("upscaling began before the error"))


@pytest.fixture
def get_image_errors(monkeypatch):
    """Return a function that runs a failing `hdcn upscale`, and returns the errors that it prints for its images."""
    errors = []

    def record_error(error, args):
        errors.append(error)
        return format_error(error, args)

    def get_image_errors(*args):
        errors.clear()
        result = run_cli("upscale", *WEIGHTS_OPTIONS, *args)
        assert result.status == 1
        assert len(result.err.splitlines()) == len(errors)
        return errors

    monkeypatch.setattr("hdcn.cli.upscale.format_error", record_error)
    return get_image_errors


def list_files(directory="."):
    return sorted(path.relative_to(directory).as_posix() for path in Path(directory).rglob("*") if path.is_file())


def save_images(*names):
    for path in map(Path, names):
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(FACE).save(path)


@pytest.mark.parametrize(
    ("options", "name", "size"),
    [
        ([], "a_x2.png", (60, 40)),
        (["--scale=1.1"], "a_x1.1.png", (33, 22)),
        (["--scale=3", "--ensemble"], "a_x3.png", (90, 60)),
        (["--width=100"], "a_w100.png", (100, 67)),
        (["--height=161", "--format=JPEG"], "a_h161.jpeg", (242, 161)),
        (["-o", "new/b.webp"], "new/b.webp", (60, 40)),
        (["-o", "new"], "new/a_x2.png", (60, 40)),
    ],
)
def test_options_determine_output_name_and_size(options, name, size):
    run_upscale("a.png", *options)
    assert list_files() == sorted(["a.png", name])
    assert Image.open(name).size == size


def test_directory_is_mirrored_and_corrupt_files_fail_alone():
    save_images("my 写真/b [1].png", "my 写真/b [1].JPG", "my 写真/день/c.bmp", "my 写真/cut.jpg")
    Path("my 写真/cut.jpg").write_bytes(Path("my 写真/cut.jpg").read_bytes()[:-80])
    Path("my 写真/phone.heic").write_bytes(b"\0\0\0\x18ftypheic" + bytes(99))
    for name in "notes.txt", "._b.png", "Thumbs.db":
        Path("my 写真", name).write_text("not an image")
    result = run_cli("upscale", *WEIGHTS_OPTIONS, "my 写真")
    assert result.status == 1
    assert sorted(line.split(":")[1] for line in result.err.splitlines()) == [" my 写真/cut.jpg", " my 写真/phone.heic"]
    assert list_files("my 写真_x2") == ["b [1].JPG", "b [1].png", "день/c.bmp"]


def test_directory_without_images_is_an_error(get_image_errors):
    Path("empty").mkdir()
    [error] = get_image_errors("empty")
    assert (type(error), error.value) == (DatasetError, Path("empty"))


def test_two_inputs_never_share_an_output(get_image_errors):
    save_images("other/a.png")
    [error] = get_image_errors("a.png", "other/a.png", "-o", "out", "--overwrite")
    assert (type(error), error.value) == (OutputExistsError, Path("out/a_x2.png"))
    assert get_cli_error(ArgumentError, "upscale", "a.png", "other/a.png", "-o", "b.png").parameter == "output"


@pytest.mark.parametrize(("source", "output"), [("a.png", "a.png"), ("a.png", "link.png"), (".", ".")])
def test_input_is_never_overwritten(get_image_errors, source, output):
    content = Path("a.png").read_bytes()
    Path("link.png").hardlink_to("a.png")
    errors = get_image_errors(source, "-o", output, "--overwrite")
    assert {type(error) for error in errors} == {OutputExistsError}
    assert Path("a.png").read_bytes() == content


def test_outputs_inside_the_input_directory_are_not_upscaled_again():
    for _ in range(2):
        run_upscale(".", "-o", "out", "--overwrite")
    assert list_files() == ["a.png", "out/a.png"]


def test_existing_output_needs_overwrite_or_skip_existing(get_image_errors):
    Path("a_x2.png").write_text("mine")
    [error] = get_image_errors("a.png")
    assert (type(error), error.see) == (OutputExistsError, ("overwrite", "skip_existing"))
    run_upscale("a.png", "--skip-existing")
    assert Path("a_x2.png").read_text() == "mine"
    run_upscale("a.png", "--overwrite")
    assert Image.open("a_x2.png").size == (60, 40)
    assert [type(error) for error in get_image_errors("a.png")] == [OutputExistsError]


def test_failed_write_leaves_no_file(monkeypatch, get_image_errors):
    def write_until_disk_is_full(self, file, *_):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("hdcn.image_io.write.Encoding.write", write_until_disk_is_full)
    [error] = get_image_errors("a.png")
    assert (type(error), error.value) == (OutputError, Path("a_x2.png"))
    assert list_files() == ["a.png"]


@pytest.mark.parametrize(
    ("args", "parameter", "value"),
    [
        (["--scale=1"], "scale", 1),
        (["-o", "b.gif"], "output", "b.gif"),
        (["-o", "b.pdf"], "output", "b.pdf"),
        (["-o", "-"], "output", "-"),
        (["-"], "inputs", "-"),
        (["b.png"], "inputs", Path("b.png")),
        (["-o", "b.jpg", "--format=png"], "format", "png"),
        (["--quality=101"], "quality", 101),
        (["--quality=80", "-o", "new/"], "quality", 80),
    ],
)
def test_invalid_request_is_rejected_before_upscaling(forbid_upscaling, args, parameter, value):
    error = get_cli_error(ArgumentError, "upscale", "a.png", *args)
    assert (error.parameter, error.value) == (parameter, value)
    assert list_files() == ["a.png"]


def test_nan_scale_is_a_usage_error():
    assert run_cli("upscale", "a.png", "--scale=nan").status == 2


@pytest.mark.parametrize(
    ("args", "error_type", "parameter"),
    [
        (["--width=30"], ArgumentError, "width"),
        (["--scale=1e300"], ArgumentError, "scale"),
        (["--scale=1.01"], ArgumentError, "scale"),
        (["--width=17000", "--format=webp"], ImageEncodeError, "size"),
        (["-o", "a.png/b.png"], OutputError, None),
    ],
)
def test_impossible_output_is_rejected_before_upscaling(
    forbid_upscaling, get_image_errors, args, error_type, parameter
):
    [error] = get_image_errors("a.png", *args)
    assert (type(error), error.parameter) == (error_type, parameter)
    assert list_files() == ["a.png"]


def test_missing_input_is_named():
    assert get_upscale_error_line("b.png") == f"hdcn: b.png: {os.strerror(2)}"


@pytest.mark.parametrize(
    ("name", "options", "output"),
    [
        ("scan", ["--scale=1.5"], "scan_x1.5.png"),
        ("v1.2.jpg", [], "v1.2_x2.png"),
        ("scan", ["--format=tif"], "scan_x2.tif"),
    ],
)
def test_output_suffix_matches_its_format(name, options, output):
    Path("a.png").rename(name)
    assert run_upscale(name, *options).out.split() == [output]


def test_converted_image_does_not_take_the_name_of_another_input():
    save_images("in/a.jpg", "in/b.jpg")
    Image.new("RGB", (5, 5)).save("in/a.png")
    run_upscale("in", "--format=png")
    assert list_files("in_x2") == ["a.jpg.png", "a.png", "b.png"]
    assert Image.open("in_x2/a.png").size == (10, 10)


def test_unreadable_directory_fails_alone(monkeypatch):
    save_images("in/a.png", "in/locked/b.png", "in/open/c.png")
    real_iterdir = Path.iterdir

    def iterdir(directory):  # permissions do not apply to root
        if directory.name == "locked":
            raise PermissionError(13, "Permission denied")
        return real_iterdir(directory)

    monkeypatch.setattr(Path, "iterdir", iterdir)
    assert get_upscale_error_line("in") == f"hdcn: {Path('in/locked')}: Permission denied"
    assert list_files("in_x2") == ["a.png", "open/c.png"]


@pytest.mark.parametrize(
    ("source", "output"), [("a.png", "loop"), ("a.png", "loop/b.png"), ("a.png", "loop.png"), (".", "loop")]
)
@pytest.mark.parametrize("options", [[], ["--overwrite"]])
def test_symlink_loop_as_output_is_an_output_error(get_image_errors, source, output, options):
    for name in "loop", "loop.png":
        Path(name).symlink_to(name)
    assert any(isinstance(error, OutputError) for error in get_image_errors(source, "-o", output, *options))
    assert Path("loop.png").is_symlink()


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX permissions")
def test_overwrite_keeps_the_permissions():
    Path("a_x2.png").touch(0o640)
    run_upscale("a.png", "--overwrite")
    assert Path("a_x2.png").stat().st_mode & 0o777 == 0o640
    assert Image.open("a_x2.png").size == (60, 40)


def test_quality_warns_only_for_lossless_outputs():
    save_images("b.jpg")
    [warning] = run_upscale("a.png", "b.jpg", "--quality=50").err.splitlines()
    assert warning.startswith("a.png: ")


def test_upscale_files_returns_results_in_order_and_prints_nothing(capsys):
    Path("in").mkdir()
    paths = [Path(f"in/{index:02}.png") for index in range(20)]
    for index, path in enumerate(paths):
        Image.new("L", (5 + index, 4), 10 * index).save(path)
    Path("in/bad.png").write_text("not an image")
    statuses = []
    reported_results = []
    request = BatchRequest([Path("in")], "out", TargetSize())
    results = batch.upscale_files(request, Model(ZERO_WEIGHTS), statuses.append, reported_results.append)

    assert results == reported_results
    assert [result.source for result in results] == [Path("in/bad.png"), *paths]
    assert isinstance(results[0].error, ImageDecodeError)
    for index, result in enumerate(results[1:]):
        assert np.array_equal(Image.open(result.output), np.full((8, 10 + 2 * index), 10 * index))
    assert statuses[-1].done == statuses[-1].total > 0
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize(("pixel_limit", "is_concurrent"), [(2 * 60 * 40, True), (2 * 60 * 40 - 1, False)])
def test_images_run_concurrently_only_within_the_pixel_limit(monkeypatch, pixel_limit, is_concurrent):
    save_images("b.png")
    real_upscale_pixels = Model.upscale_pixels
    barrier = threading.Barrier(2)

    def check_concurrency(*args, **options):
        if is_concurrent:
            barrier.wait(60)
        else:
            assert len(list(Path().glob(f".*{PARTIAL_SUFFIX}"))) == 1
        return real_upscale_pixels(*args, **options)

    monkeypatch.setattr(batch, "_MAX_PIXELS_IN_FLIGHT", pixel_limit)
    monkeypatch.setattr(Model, "upscale_pixels", check_concurrency)
    assert run_upscale("a.png", "b.png").out.split() == ["a_x2.png", "b_x2.png"]


def test_cancelled_batch_leaves_only_complete_files():
    save_images(*(f"in/{index:02}.png" for index in range(99)))

    def interrupt(result):
        raise KeyboardInterrupt

    request = BatchRequest([Path("in")], "out", TargetSize())
    with pytest.raises(KeyboardInterrupt):
        batch.upscale_files(request, Model(ZERO_WEIGHTS), result_callback=interrupt)
    assert 1 <= len(list_files("out")) <= 2 * get_thread_count() + 3
    assert {np.asarray(Image.open(path)).shape for path in Path("out").iterdir()} == {(40, 60, 3)}


def test_partial_file_is_removed_only_after_its_process_ends():
    command = [sys.executable, "-c", BLOCKING_UPSCALE, "upscale", *WEIGHTS_OPTIONS, "a.png", "-o", "killed.png"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline() == "blocked\n"
            [partial_path] = Path().glob(f".*{PARTIAL_SUFFIX}")
            run_upscale("a.png")
            assert partial_path.exists()
        finally:
            process.kill()
    assert partial_path.exists()
    run_upscale("a.png", "--overwrite")
    assert list_files() == ["a.png", "a_x2.png"]


def test_partial_file_of_another_command_is_kept():
    with write_via_temporary_file(Path("scores.csv")) as partial_path:
        partial_path.write_text("scores")
        run_upscale("a.png")
    assert Path("scores.csv").read_text() == "scores"


def test_upscale_imports_neither_torch_nor_the_training_libraries():
    code = "import sys; from hdcn.cli import main; main(['upscale', 'a.png']); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert Path("a_x2.png").exists()
    assert not {"torch", "numba", "h5py", "matplotlib", "rattler", "filelock"} & set(modules)


@pytest.mark.parametrize("edge", ["default", "wrap"])
def test_command_and_function_give_the_same_image(edge):
    run_cli_successfully("upscale", "a.png", "--edge", edge)
    assert np.array_equal(hdcn.upscale(FACE, edge=edge), Image.open("a_x2.png"))


def test_onnxruntime_writes_no_telemetry(tmp_path):
    home = tmp_path / "home"
    home.mkdir()
    environment = {"HOME": str(home), "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([*HDCN_COMMAND, "upscale", "a.png", "--engine=onnxruntime"], env=environment, check=True)
    assert list_files(home) == []


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's address space limit")
def test_onnxruntime_out_of_memory_fails_one_image_with_one_line():
    Image.new("L", (2000, 2000)).save("large.png")  # as one tile, each layer's output takes 4 GB
    options = ["--weights=hdcn", "--engine=onnxruntime", "--precision=fp32", "--tile=4000"]
    command = ["sh", "-c", 'ulimit -v 3000000 && OMP_NUM_THREADS=1 exec "$@"', "sh", *HDCN_COMMAND]
    result = subprocess.run([*command, "upscale", "large.png", "a.png", *options], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (1, "hdcn: large.png: out of memory\n")
    assert Path("a_x2.png").exists()
