"""`hdcn bench` and `hdcn degrade`."""

import csv
import json
import re
import shutil
import threading
from concurrent.futures import CancelledError, ThreadPoolExecutor

import numpy as np
import pytest
import torch
from PIL import Image

import hdcn
from hdcn.caffe_backend.net_prototxt import generate_deploy_prototxt
from hdcn.data.datasets import open_dataset
from hdcn.errors import ArgumentError, DatasetError, HdcnError, OutputError, OutputExistsError
from hdcn.evaluation import protocols
from hdcn.evaluation.benchmark import Benchmark
from hdcn.evaluation.methods import Bicubic, merge_chroma
from hdcn.evaluation.metrics import compute_psnr
from hdcn.image_io.y_channel import convert_to_y_channel
from hdcn.models.formats.caffe import encode_caffemodel
from hdcn.models.weights import Layer, infer_architecture
from hdcn.nn import Net
from hdcn.utils.parallel import raise_if_cancelled
from helpers import get_cli_error, make_small_weights, read_astronaut_image, run_cli_successfully
from matlab_compat import imresize, psnr, shave

# From an independent implementation of the protocols: PSNR at x2, x3, x4 and x8, then SSIM at x2.
BICUBIC = {
    "Set5": (33.661, 30.392, 28.421, 24.391, 0.9299),
    "Set14": (30.232, 27.541, 26.000, 23.093, 0.8687),
    "B100": (29.558, 27.207, 25.961, 23.667, 0.8431),
    "Urban100": (26.875, 24.458, 23.141, 20.737, 0.8401),
}
# The same on Kodak: each everyday case, then their mean.
EVERYDAY = {
    "bicubic": (29.48, 29.67, 29.76, 28.60, 28.81, 28.55, 28.04, 28.99),
    "Lanczos": (29.84, 29.89, 30.11, 28.96, 29.05, 28.62, 28.12, 29.23),
}
GRAY_FACE = read_astronaut_image()[60:124, 180:244, 0]


@pytest.fixture
def faces(validation, root):
    return shutil.copytree(validation, root / "faces")


@pytest.fixture
def root(tmp_path_factory):
    """Unlike tmp_path, its name does not repeat the labels in the test's name."""
    return tmp_path_factory.mktemp("bench")


def write_image(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def list_psnrs(scores, method):
    return [row.psnr for row in scores.rows if row.method == method]


def interrupt_after_first_image(status):
    if status.done and threading.current_thread() is threading.main_thread():
        raise KeyboardInterrupt


@pytest.mark.parametrize("name", BICUBIC)
def test_bicubic_has_its_known_scores(datasets, name):
    rows = [row for row in hdcn.bench([], sets=name).rows if row.measured]
    assert [row.psnr for row in rows] == pytest.approx(BICUBIC[name][:4], abs=0.002)
    assert rows[0].ssim == pytest.approx(BICUBIC[name][4], abs=1e-4)


@pytest.mark.parametrize("method", protocols.EVERYDAY.interpolations, ids=lambda method: method.name)
def test_pillow_filters_have_their_known_everyday_scores(datasets, method):
    by_image = map(protocols.EVERYDAY.make_samples, open_dataset(datasets / "Kodak").list_sources(2))
    cases = np.mean([[compute_psnr(method.upscale(s), s.pair.hr_image, 2) for s in samples] for samples in by_image], 0)
    assert [*cases, cases.mean()] == pytest.approx(EVERYDAY[method.name], abs=0.006)


def test_vdsr_has_its_known_scores_beside_the_published_ones(shared, datasets, root):
    weights = shared / "peers" / "VDSR_Adam.caffemodel"
    result = run_cli_successfully("bench", "--weights", weights, "--sets=Set5", "--scales=2,3,4", "--json", root / "b")
    rows = json.loads((root / "b").read_text())
    measured = [row for row in rows if row["method"] == "model"]
    assert [row["psnr"] for row in measured] == pytest.approx([37.521, 33.662, 31.374], abs=0.002)
    assert [row["ssim"] for row in measured] == pytest.approx([0.9587, 0.9216, 0.8836], abs=1e-4)
    assert measured[0]["recipe"] == "unknown"
    assert {row["method"] for row in rows if row["source"] == "measured"} == {"bicubic", "model"}
    assert "model is cascaded beyond x2" in result.err
    for text in "DRCN (published)", "MATLAB's bicubic", "Published rows", "Set5 (5 images)":
        assert text in result.out
    assert "Bicubic (published)" not in result.out


@pytest.mark.parametrize(
    ("published", "expected"), [(["none"], []), (["vdsr,A+"], ["VDSR", "A+"]), (["DRCN", "RFL"], ["DRCN", "RFL"])]
)
def test_published_option_selects_rows_and_lists_take_spaces_or_commas(datasets, root, published, expected):
    options = "--weights=none", "--sets", "set5", "SET5,Set5", "--scales", "3", "4", "--json", root / "b"
    run_cli_successfully("bench", *options, "--published", *published)
    rows = json.loads((root / "b").read_text())
    assert {(row["set"], row["scale"]) for row in rows} == {("Set5", 3), ("Set5", 4)}
    assert [row["method"] for row in rows if row["scale"] == 4] == ["bicubic", *expected]


@pytest.mark.parametrize("options", [["--published=VSDR"], ["--published=VDSR", "--channels=rgb"]])
def test_published_method_without_a_comparable_figure_is_rejected(datasets, options):
    assert get_cli_error(ArgumentError, "bench", "--weights=none", "--sets=Set5", *options).parameter == "published"


def test_interrupted_benchmark_resumes_and_rescores_a_changed_image(small_model, faces, root, monkeypatch):
    monkeypatch.setenv("HDCN_CACHE", str(root / "cache"))
    with pytest.raises(KeyboardInterrupt):
        hdcn.bench(small_model, sets=faces, scales=[2, 3, 4], progress=interrupt_after_first_image)
    arguments = ["bench", "--weights", small_model, "--sets", faces, "--scales=2,3,4"]
    resumed = run_cli_successfully(*arguments)
    assert "1 of 3 scores are cached" in resumed.err
    Image.open(faces / "face.png").rotate(90).save(faces / "face.png")
    assert run_cli_successfully(*arguments).out != resumed.out


@pytest.mark.parametrize("obstacle", ["cache", "cache/scores.sqlite"])
def test_unusable_cache_costs_only_the_cache(faces, root, monkeypatch, caplog, obstacle):
    expected = hdcn.bench([], sets=faces, scales=2).rows
    (root / obstacle).parent.mkdir(exist_ok=True)
    (root / obstacle).write_text("neither a directory nor a database")
    monkeypatch.setenv("HDCN_CACHE", str(root / "cache"))
    assert hdcn.bench([], sets=faces, scales=2).rows == expected
    assert caplog.text.count("cannot cache scores") == 1


def test_interrupt_cancels_other_threads_at_their_next_tile(root, monkeypatch):
    """The large image finishes at once, and the interrupt arrives while the small one is in progress."""
    has_started = threading.Event()
    errors = []

    class Endless(Bicubic):
        def upscale(self, sample):
            if sample.size == (64, 64):
                assert has_started.wait(60)
                return super().upscale(sample)
            has_started.set()
            try:
                for _ in range(6000):
                    raise_if_cancelled()
                    threading.Event().wait(0.01)
            except Exception as error:
                errors.append(type(error))
                raise
            return super().upscale(sample)

    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    for size in 64, 32:
        write_image(root / f"{size}.png", GRAY_FACE[:size, :size])
    benchmark = Benchmark([], sets=root, scales=2)
    benchmark.methods.append(Endless("endless"))
    with pytest.raises(KeyboardInterrupt):
        benchmark.run(progress=interrupt_after_first_image)
    assert errors == [CancelledError]


def test_several_models_and_passes_share_a_table_under_their_own_names(small_model, faces, root):
    other = root / "other.caffemodel"
    other.write_bytes(encode_caffemodel(make_small_weights(seed=1)))
    options = ["--sets", faces, "--scales=2,4", "--passes=both", "--json", root / "b.json"]
    run_cli_successfully("bench", "--weights", small_model, f"mine={other}", *options)
    psnrs = {(row["method"], row["scale"]): row["psnr"] for row in json.loads((root / "b.json").read_text())}
    assert [name for name, _ in psnrs][:5] == ["bicubic", "small", "small, one pass", "mine", "mine, one pass"]
    assert psnrs["mine", 2] == psnrs["mine, one pass", 2]
    assert psnrs["mine", 4] != psnrs["mine, one pass", 4]
    assert psnrs["mine", 4] == hdcn.bench(other, sets=faces, scales=[4]).row("model", str(faces), 4).psnr
    error = get_cli_error(ArgumentError, "bench", "--weights", f"bicubic={other}", "--sets", faces)
    assert (error.parameter, error.value) == ("name", "bicubic")


@pytest.mark.parametrize("channels", ["rounded", "rgb"])
def test_module_scores_as_its_weights_do_in_every_mode(small_model, faces, channels):
    module = Net(small_model).train()
    module.input_format = "bicubic_y"
    options = {"sets": faces, "scales": [2, 3], "passes": "both", "ensemble": True, "channels": channels}
    actual, expected = (hdcn.bench(model, **options).rows for model in (module, small_model))
    assert [row.method for row in actual[:5]] == ["bicubic", "model", "model+", "model, one pass", "model, one pass+"]
    assert [row.psnr for row in actual] == pytest.approx([row.psnr for row in expected], abs=0.002)
    assert expected[2].psnr != expected[1].psnr
    assert module.training


@pytest.mark.parametrize("is_gray", [False, True])
@pytest.mark.parametrize("channels", ["rounded", "luminance", "rgb"])
def test_function_scores_as_its_files_from_degrade_do(faces, root, channels, is_gray):
    if is_gray:
        write_image(faces / "face.png", GRAY_FACE)
    run_cli_successfully("degrade", faces, "--scale=3", "-o", root / "inputs")
    write_image(root / "out/face.png", np.asarray(Image.open(root / "inputs/face.png")).repeat(3, 0).repeat(3, 1))
    models = {
        "function": lambda image, scale: image.repeat(scale, 0).repeat(scale, 1),
        "module": torch.nn.Upsample(scale_factor=3),
    }
    scores = hdcn.bench(models, sets=faces, scales=3, channels=channels, results={"files": root / "out"})
    assert list_psnrs(scores, "function") == list_psnrs(scores, "files")
    assert list_psnrs(scores, "module") == list_psnrs(scores, "files")


def test_function_of_the_y_channel_gets_the_input_of_the_protocol(faces):
    def upscale_bicubic(y_channel, scale):
        return imresize(y_channel, scale)

    upscale_bicubic.input_format = "y"
    scores = hdcn.bench(upscale_bicubic, sets=faces, scales=[2, 3], ensemble=True)
    for name in "model", "model+":
        assert list_psnrs(scores, name) == pytest.approx(list_psnrs(scores, "bicubic"), abs=1e-3)


@pytest.mark.parametrize(
    "model",
    [
        lambda image, scale: image,
        lambda image, scale: None,
        lambda image, scale: 255 * imresize(image, scale),
        lambda image, scale: np.nan * imresize(image, scale),
        torch.nn.Upsample(scale_factor=4),
        torch.nn.Flatten(),
    ],
)
def test_model_that_breaks_the_contract_is_rejected(faces, model):
    with pytest.raises(ArgumentError) as raised:
        hdcn.bench({"mine": model}, sets=faces, scales=2)
    assert (raised.value.parameter, raised.value.value) == ("weights", "mine")


@pytest.mark.parametrize(
    "parameter",
    [
        "weights",
        "sets",
        "scales",
        "protocol",
        "channels",
        "lr_directory",
        "results",
        "published",
        "passes",
        "deploy",
        "engine",
        "precision",
        "peak",
        "outputs",
        "save",
        "progress",
    ],
)
def test_bench_rejects_an_argument_of_the_wrong_type(faces, parameter):
    with pytest.raises(ArgumentError) as raised:
        hdcn.bench(**{"weights": [], "sets": faces} | {parameter: object()})
    assert raised.value.parameter == parameter


@pytest.mark.parametrize(
    ("parameter", "value"),
    [("ensemble", "no"), ("overwrite", "no"), ("sets", ""), ("scales", np.array(1)), ("weights", lambda image: image)],
)
def test_bench_rejects_an_argument_that_would_be_misread(faces, small_model, parameter, value):
    with pytest.raises(ArgumentError) as raised:
        hdcn.bench(**{"weights": small_model, "sets": faces, "scales": 2} | {parameter: value})
    assert raised.value.parameter == parameter


def test_latex_names_a_pretrained_model_by_its_name(faces, root):
    hdcn.bench("photo", sets=faces, scales=2, engine="ncnn", outputs={"latex": root / "table.tex"})
    assert "HDCN (photo) &" in (root / "table.tex").read_text()


@pytest.mark.parametrize(
    ("option", "parameter"),
    [
        ("--ensemble", "ensemble"),
        ("--recipe=paper", "weights"),
        ("--passes=both", "passes"),
        ("--engine=torch", "engine"),
        ("--precision=int8", "precision"),
    ],
)
def test_option_that_needs_weights_conflicts_with_weights_none(faces, option, parameter):
    assert get_cli_error(ArgumentError, "bench", "--weights=none", "--sets", faces, option).parameter == parameter


@pytest.mark.parametrize(
    ("protocol", "channels", "scales"),
    [("paper", "rounded", [2, 3]), ("paper", "luminance", [2]), ("everyday", "rgb", [2])],
)
def test_saved_images_read_back_with_exactly_their_scores(faces, root, protocol, channels, scales):
    write_image(faces / "saturated.png", np.where(read_astronaut_image()[:64, :64] > 100, 235, 20).astype(np.uint8))
    options = {"sets": faces, "scales": scales, "protocol": protocol, "channels": channels}
    for _ in range(2):  # the second time over its own output, and with every score cached
        first = hdcn.bench([], save=root / "saved", **options)
    second = hdcn.bench([], results={"saved": root / "saved" / "bicubic"}, **options)
    expected = [score[1:] for score in first.pictures if (score.method, score.picture) == ("bicubic", "face.png")]
    assert [
        score[1:] for score in second.pictures if (score.method, score.picture) == ("saved", "face.png")
    ] == expected
    stated = [float(re.search(r"up to (\S+) dB", remark)[1]) for remark in first.remarks]
    for saved, scored in zip(list_psnrs(second, "saved"), list_psnrs(first, "bicubic"), strict=True):
        assert 0 <= saved - scored <= max(stated, default=0) + 0.005


def test_overshoot_that_rgb_cannot_store_is_reported_with_its_effect(root):
    write_image(root / "text/a.png", np.dstack([np.where(GRAY_FACE > 200, 255, 0).astype(np.uint8)] * 3))
    first = hdcn.bench([], sets=root / "text", scales=2, save=root / "saved")
    difference = hdcn.score(root / "saved", root / "text", 2).rows[0].psnr - first.rows[0].psnr
    assert difference > 0.01
    assert f"up to {difference:.2f} dB" in first.remarks[0]


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_merged_chroma_never_changes_the_y_channel(dtype):
    rng = np.random.default_rng(0)
    level = np.iinfo(dtype).max // 255
    y_channel = rng.integers(16 * level, 235 * level, (200, 200), dtype, endpoint=True)
    assert np.array_equal(convert_to_y_channel(merge_chroma(y_channel, rng.random((200, 200, 2)))), y_channel)


def test_save_replaces_no_edited_image_and_stays_outside_the_inputs(faces, root):
    arguments = "bench", "--weights=none", "--sets", faces, "--scales=2", "--save"
    run_cli_successfully(*arguments, root / "saved")
    path = root / "saved/bicubic/faces/x2/face.png"
    assert Image.open(path).mode == "RGB"
    Image.new("L", (8, 8)).save(path)
    assert get_cli_error(OutputExistsError, *arguments, root / "saved").value == path
    assert get_cli_error(OutputError, *arguments, faces / "saved").parameter == "directory"
    (root / "loop").symlink_to("loop")
    assert root / "loop" in get_cli_error(OutputError, *arguments, root / "loop").value.parents


@pytest.mark.parametrize("protocol", ["paper", "everyday"])
def test_degrade_writes_the_inputs_that_bench_uses(faces, root, protocol):
    for _ in range(2):
        run_cli_successfully("degrade", faces, "--scale=2", "--protocol", protocol, "-o", root / "inputs")
    options = {"sets": faces, "scales": 2, "protocol": protocol, "channels": "rgb"}
    lr_directory = root / "inputs" / ("Lanczos_JPEG_75" if protocol == "everyday" else "")
    stored = hdcn.bench([], lr_directory=lr_directory, **options)
    assert stored.pictures[-1].psnr == hdcn.bench([], **options).pictures[-1].psnr
    assert any(str(lr_directory / "face.png") in note for note in stored.notes)


def test_degrade_rejects_unsafe_outputs_and_scales(faces, root):
    assert get_cli_error(OutputError, "degrade", faces, "--scale=2", "-o", faces).parameter == "directory"
    assert get_cli_error(ArgumentError, "degrade", faces, "--scale=17", "-o", root / "a").parameter == "scale"
    write_image(root / "a/face.png", GRAY_FACE)
    assert (
        get_cli_error(OutputExistsError, "degrade", faces, "--scale=2", "-o", root / "a").value == root / "a/face.png"
    )


def test_result_that_states_no_scale_is_not_scored_at_several(faces, root):
    copy = shutil.copytree(faces, root / "copy")
    error = get_cli_error(DatasetError, "bench", "--weights=none", "--sets", faces, "--scales=2,4", "--results", copy)
    assert (error.parameter, error.value) == ("scale", copy / "face.png")


def test_stored_pairs_are_scored_at_their_own_scale(root):
    write_image(root / "HR/a.png", GRAY_FACE)
    write_image(root / "LR_bicubic/X4/ax4.png", GRAY_FACE[::4, ::4])
    (row,) = hdcn.bench([], sets=root).rows
    sr_image = np.rint(imresize(GRAY_FACE[::4, ::4].astype(float), 4).clip(0, 255)).astype(np.uint8)
    assert (row.scale, row.pictures) == (4, 1)
    assert row.psnr == pytest.approx(psnr(shave(sr_image, 4), shave(GRAY_FACE, 4)), abs=1e-3)


def test_lr_image_at_hr_size_is_the_input_of_a_y_channel_model(small_model, root):
    lr_image = imresize(imresize(GRAY_FACE, 1 / 4), 4)
    write_image(root / "HR/a.png", GRAY_FACE)
    write_image(root / "LR/a.png", lr_image)
    baseline, model = hdcn.bench(small_model, sets=root, scales=4).rows
    with torch.no_grad():
        sr_image = Net(small_model)(torch.tensor(lr_image / 255).float()[None, None])[0, 0].numpy()
    assert baseline.psnr == compute_psnr(lr_image, GRAY_FACE, 4)
    assert model.psnr == pytest.approx(compute_psnr(np.rint(255 * sr_image.clip(0, 1)), GRAY_FACE, 4, 255), abs=1e-3)
    assert get_cli_error(ArgumentError, "bench", "--weights=none", "--sets", root).parameter == "scales"
    scores = hdcn.bench("photo", sets=root, scales=4)
    assert scores.rows == [baseline]
    assert "model has no score" in scores.remarks[0]


def test_evaluate_image_returns_the_result_and_score_of_the_table(small_model, faces, root):
    benchmark = Benchmark(small_model, sets=faces, scales=3)
    scores = benchmark.run(save=root / "saved")
    result = benchmark.evaluate_image(benchmark.models[0], benchmark.cells[0].sources[0])
    assert result.score == scores.pictures[-1][-2:]
    assert np.array_equal(result.sr_image, Image.open(root / "saved/model/faces/x3/face.png"))
    assert result.hr_image.shape == (63, 63, 3)


def test_12_bit_data_in_a_16_bit_file_keeps_its_bit_depth(root):
    write_image(root / "eight/a.png", GRAY_FACE // 2 + 60)
    write_image(root / "twelve/a.png", (GRAY_FACE // 2 + 60).astype(np.uint16) * 16)
    eight_bit, twelve_bit, sixteen_bit = (
        hdcn.bench([], sets=root / name, scales=[4], peak=peak).rows[0].psnr
        for name, peak in (("eight", None), ("twelve", 255 * 16), ("twelve", None))
    )
    assert twelve_bit == pytest.approx(eight_bit, abs=0.05)
    assert sixteen_bit - twelve_bit == pytest.approx(20 * np.log10(65535 / 4080))


@pytest.mark.parametrize("protocol", ["paper", "everyday"])
def test_constant_image_is_named_and_excluded(faces, protocol):
    expected = hdcn.bench([], sets=faces, scales=[2], protocol=protocol).rows
    Image.new("RGB", (40, 40), (200, 30, 90)).save(faces / "blank.png")
    scores = hdcn.bench([], sets=faces, scales=[2], protocol=protocol)
    assert scores.rows == expected
    assert "blank.png" in scores.remarks[0]


def test_transparent_image_is_scored_on_white(root):
    write_image(root / "logo/a.png", np.dstack([0 * GRAY_FACE, GRAY_FACE]))
    write_image(root / "print/a.png", ~GRAY_FACE)
    logo, printed = hdcn.bench([], sets=[root / "logo", root / "print"], scales=[2]).rows
    assert logo.psnr == printed.psnr


def test_model_without_gain_gets_a_warning(faces, root):
    path = root / "zero.caffemodel"
    path.write_bytes(encode_caffemodel([Layer(0 * weight, 0 * bias) for weight, bias in make_small_weights()]))
    assert "model gains nothing on bicubic" in run_cli_successfully("bench", "--weights", path, "--sets", faces).err


def test_everyday_protocol_shows_each_case_and_allows_low_precision(small_model, faces, root):
    options = ["--protocol=everyday", "--precision=auto", "--per-picture", root / "p.csv"]
    output = run_cli_successfully("bench", "--weights", small_model, "--sets", faces, *options).out
    assert "Lanczos, JPEG 75  mean" in output
    assert "published" not in output
    records = list(csv.DictReader((root / "p.csv").read_text().splitlines()))
    assert len(records) == 3 * 7
    assert f"{np.mean([float(record['psnr']) for record in records[-7:]]):.2f} / " in output.splitlines()[-1]


def test_peak_may_be_a_numpy_integer_but_not_of_another_bit_depth(small_model, faces, root):
    for evaluate in (
        lambda **options: hdcn.bench(small_model, sets=faces, scales=[2], save=root / "saved", **options),
        lambda **options: hdcn.score(root / "saved" / "model", faces, 2, **options),
    ):
        scores = evaluate(peak=np.uint8(255), outputs={"json": root / "rows.json"})
        assert scores.pictures == evaluate().pictures
        assert json.loads((root / "rows.json").read_text())[0]["peak"] == 255
        for peak in 1, 4095:
            with pytest.raises(ArgumentError) as raised:
                evaluate(peak=peak)
            assert (raised.value.parameter, raised.value.value) == ("peak", peak)


def test_bench_works_off_the_main_thread(small_model, faces):
    with ThreadPoolExecutor() as pool:
        scores = pool.submit(hdcn.bench, small_model, sets=faces, scales=[5]).result()
    assert [(score.method, score.picture) for score in scores.pictures] == [
        ("bicubic", "face.png"),
        ("model", "face.png"),
    ]


def test_floats_are_scored_as_16_bits_and_several_pages_are_rejected(root):
    gray = GRAY_FACE.astype(np.uint16) * 200
    rows = []
    for pixels in gray, gray / np.float32(65535):
        write_image(root / "a.tif", pixels)
        rows.append(hdcn.bench([], sets=root, scales=[2]).rows)
    assert rows[0] == rows[1]
    Image.fromarray(gray).save(root / "a.tif", save_all=True, append_images=[Image.fromarray(gray)])
    assert get_cli_error(DatasetError, "bench", "--sets", root).parameter == "page_count"


def test_unknown_empty_or_tiny_dataset_is_rejected(root):
    assert "Set6" in str(get_cli_error(HdcnError, "bench", "--sets=Set6"))
    assert get_cli_error(DatasetError, "bench", "--sets", root).value == root
    Image.new("L", (20, 20)).save(root / "icon.png")
    error = get_cli_error(DatasetError, "bench", "--sets", root)
    assert (error.parameter, error.value) == ("size", root / "icon.png")


def test_deploy_prototxt_scores_as_its_weights_do(caffe, small_model, faces, root):
    deploy = root / "deploy.prototxt"
    deploy.write_text(generate_deploy_prototxt(infer_architecture(make_small_weights())))
    options = {"sets": faces, "scales": 3, "passes": "both", "ensemble": True}
    actual = hdcn.bench(small_model, deploy=deploy, **options).rows
    expected = hdcn.bench(small_model, **options).rows
    assert [row.psnr for row in actual] == pytest.approx([row.psnr for row in expected], abs=0.002)
    assert actual[1].model.deploy == str(deploy)
    deploy.write_text(deploy.read_text().replace("operation: SUM", "operation: SUM coeff: 0.5 coeff: 1"))
    assert hdcn.bench(small_model, deploy=deploy, **options).rows[1].psnr != actual[1].psnr
