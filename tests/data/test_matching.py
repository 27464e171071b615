"""The matcher's invariants, on generated layouts of paths. No file is written."""

import cProfile
import pstats
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hdcn.data.matching import MatchRequest, NameIndex, match_dataset, match_results, read_scale
from hdcn.errors import DatasetError

ROOT = Path("/generated/layout")
# HR, LR and result. {d} is an image's subdirectory, {n} its name and {s} the scale.
LAYOUTS = [
    ("DIV2K_valid_HR/{d}{n}.png", "DIV2K_valid_LR_bicubic/X{s}/{d}{n}x{s}.png", "{d}{n}x{s}.png"),
    ("GTmod12/{d}{n}.png", "LRbicx{s}/{d}{n}.png", "{d}{n}_x{s}_SwinIR.png"),
    ("HR/x{s}/{d}{n}_HR_x{s}.png", "LR/LRBI/x{s}/{d}{n}_LRBI_x{s}.png", "SR/x{s}/{d}{n}_RCAN_x{s}.png"),
    ("{d}{n}_SRF_{s}_HR.png", "{d}{n}_SRF_{s}_LR.png", "{d}{n}_SRF_{s}_SelfExSR.png"),
    ("{d}{n}_GT.bmp", "X{s}/{d}{n}_GTx{s}.png", "EDSRx{s}/{d}sr_{n}.png"),
]
NAMES = ["baby", "baby_2", "box4", "0801", "08010", "img_001", "img_0010", "im4", "flux2"]
SUBDIRECTORIES = ["s001/", "s002/", "s002/0001/", "night/"]

layouts = st.sampled_from(LAYOUTS)
scale_lists = st.lists(st.sampled_from([2, 3, 4, 8]), min_size=1, max_size=3, unique=True)
image_lists = st.one_of(
    st.lists(st.tuples(st.just(""), st.sampled_from(NAMES)), min_size=1, unique=True),
    st.lists(st.tuples(st.sampled_from(SUBDIRECTORIES), st.sampled_from(NAMES)), min_size=1, unique=True),
)
thorough = settings(max_examples=200)


def expand_pattern(pattern, images, scales, directory):
    return {(d, n, s): directory / pattern.format(d=d, n=n, s=s) for d, n in images for s in scales}


def make_requests(hr_paths, scales, name="data"):
    return [
        MatchRequest(name, ROOT / name, [path for key, path in hr_paths.items() if key[2] == scale], scale)
        for scale in scales
    ]


@thorough
@given(layouts, image_lists, scale_lists, st.randoms())
def test_every_lr_image_is_paired_with_its_ground_truth_in_any_order(layout, images, scales, rng):
    hr_paths, lr_paths = (expand_pattern(pattern, images, scales, ROOT / "data") for pattern in layout[:2])
    paths = sorted({*hr_paths.values(), *lr_paths.values()})
    rng.shuffle(paths)
    actual = match_dataset(ROOT / "data", paths)
    assert set(actual.hr_scales) == set(hr_paths.values())
    expected = [(hr_paths[key], path, key[2]) for key, path in lr_paths.items()]
    assert sorted((match.hr_path, match.path, match.scale) for match in actual.lr_matches) == sorted(expected)


@thorough
@given(layouts, image_lists, scale_lists, st.randoms())
def test_every_ground_truth_image_gets_its_own_result_in_any_order(layout, images, scales, rng):
    hr_paths = expand_pattern(layout[0], images, scales, ROOT / "data")
    results = expand_pattern(layout[2], images, [2, 3, 4, 8], ROOT / "out")
    paths = list(results.values())
    rng.shuffle(paths)
    matches = match_results(ROOT / "out", paths, make_requests(hr_paths, scales))
    expected = {(path, key[2], ""): results[key] for key, path in hr_paths.items()}
    assert {key: match.path for key, match in matches.items()} == expected


@thorough
@given(layouts, image_lists, scale_lists, st.randoms())
def test_missing_result_is_never_replaced_by_another_file(layout, images, scales, rng):
    hr_paths = expand_pattern(layout[0], images, scales, ROOT / "data")
    results = expand_pattern(layout[2], images, [2, 3, 4, 8], ROOT / "out")
    missing = rng.choice(list(hr_paths))
    del results[missing]
    with pytest.raises(DatasetError) as raised:
        match_results(ROOT / "out", list(results.values()), make_requests(hr_paths, scales))
    assert str(hr_paths[missing]) in str(raised.value)


@given(layouts, image_lists, st.sampled_from(["", "day"]))
def test_no_result_serves_two_datasets(layout, images, subdirectory):
    requests = [
        request
        for name in ("day", "dusk")
        for request in make_requests(expand_pattern(layout[0], images, [2], ROOT / name), [2], name)
    ]
    day_results = list(expand_pattern(layout[2], images, [2], ROOT / "out" / subdirectory).values())
    with pytest.raises(DatasetError) as raised:
        match_results(ROOT / "out", day_results, requests)
    assert raised.value.parameter == "result"


@given(layouts, image_lists)
def test_subdirectories_named_after_datasets_separate_equal_file_names(layout, images):
    requests = []
    results = []
    for name, subdirectory in ("B100", "bsd100"), ("Set5", "results-Set5"):
        requests += make_requests(expand_pattern(layout[0], images, [2], ROOT / name), [2], name)
        results += expand_pattern(layout[2], images, [2], ROOT / "out" / subdirectory).values()
    assert [match.path for match in match_results(ROOT / "out", results, requests).values()] == results


@pytest.mark.parametrize(
    "directory",
    ["x4", "out/X4", "x4/out", "EDSR_Mx4_f64/visualization", "4x", "RCAN_BIX4", "scale4", "vdsr_scale_4", "edsrx4"],
)
@given(images=image_lists)
def test_scale_in_the_given_directory_must_agree(directory, images):
    hr_paths = expand_pattern("{d}{n}.png", images, [2, 4], ROOT / "data")
    results = list(expand_pattern("{d}{n}.png", images, [4], ROOT / directory).values())
    assert len(match_results(ROOT / directory, results, make_requests(hr_paths, [4]))) == len(images)
    with pytest.raises(DatasetError) as raised:
        match_results(ROOT / directory, results, make_requests(hr_paths, [2]))
    assert raised.value.parameter == "scale"


@pytest.mark.parametrize("name", ["box4", "flux2", "conv3x3", "48x48", "1920x8", "x264", "linux", "4", "grayscale8"])
def test_scale_is_read_only_from_whole_tokens(name):
    assert read_scale([name], "a") is None


def test_magnification_shared_with_the_ground_truth_is_not_a_scale():
    assert read_scale(["10x"], "a", Path("cells/10x/a.tif")) is None


def test_work_is_linear_in_the_number_of_equally_named_files():
    def count_calls(count):
        images = [(f"s{index:05}/", "im4") for index in range(count)]
        hr_paths = expand_pattern("HR/{d}{n}.png", images, [2], ROOT / "data")
        lr_paths = expand_pattern("LR/{d}{n}.png", images, [2], ROOT / "data")
        results = expand_pattern("{d}{n}.png", images, [2], ROOT / "out")
        with cProfile.Profile() as profile:
            match_dataset(ROOT / "data", [*hr_paths.values(), *lr_paths.values()])
            match_results(ROOT / "out", list(results.values()), make_requests(hr_paths, [2]))
        return pstats.Stats(profile).total_calls

    assert count_calls(400) < 5 * count_calls(100)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("baby", ["baby_GT"]),
        ("babyx4", ["baby_GT"]),
        ("Baby_x4_SwinIR", ["baby_GT"]),
        ("sr_baby", ["baby_GT"]),
        ("baby_2_x4", ["baby_2"]),
        ("babylon", []),
        ("img001x4", ["img_001_SRF_4_HR"]),
        ("img_001_SRF_4_VDSR", ["img_001_SRF_4_HR"]),
        ("img_0010", []),
        ("box4x2", ["box4"]),
        ("3_SRF_4", []),
    ],
)
def test_file_names_match_in_their_usual_spellings(name, expected):
    stems = "baby_GT", "baby_2", "img_001_SRF_4_HR", "box2", "box4", "4"
    index = NameIndex([Path(f"{stem}.png") for stem in stems], Path())
    assert [path.stem for path in index.find_candidates(Path(f"{name}.png"), Path())] == expected
