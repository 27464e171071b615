"""The one matcher: which files are ground truth (HR), and which LR image or result belongs to each.

It reads paths, never pixels, in time linear in the number of files. What the paths leave open is a DatasetError.
"""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Literal, NamedTuple

from hdcn.data.download import EVERYDAY_SETS, TEST_SETS
from hdcn.errors import DatasetError

Role = Literal["hr", "lr", "sr"]
DirectoryKey = tuple[str, ...]

MAX_SCALE = 16
DATASET_ALIASES = {"bsd100": "b100", "bsds100": "b100"}

_PUBLIC_NAMES = frozenset(name.casefold() for name in (*TEST_SETS, *EVERYDAY_SETS))
_SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
_SPLITS |= dict.fromkeys(("val", "valid", "validation"), "validation")
_ROLE_TOKENS: dict[Role, re.Pattern[str]] = {
    "hr": re.compile(r"(hr|gt|hq)(mod\d+)?|highres(olution)?"),  # HR, GTmod12
    "lr": re.compile(r"(lr|lq)(bic|bicubic|bi|bd|dn)?(x?\d+)?|lowres(olution)?"),  # LR, LRbicx4
    "sr": re.compile(r"sr|results?"),
}
_SCALE_TOKEN = re.compile(r"(?:(?:lr|lq)?(?:bic|bicubic|bi|bd|dn)?x|srf)(\d\d?)[dmw]?")  # X4, BIX4, x4m, SRF_4
# 4x and scale_4 may instead describe the ground truth, as a microscope's objective does.
_MAGNIFICATION_TOKEN = re.compile(r"(?:(?:up)?scale|(?=\d+x))(\d\d?)x?")
_LR_SCALE_SUFFIX = re.compile(r"_LR([2-8])$")  # RealSR's Canon_001_LR4
_DEGRADATION_TOKEN = re.compile(r"(bic|bicubic|bi|bd|dn)(x\d\d?)?")
_HR_SUFFIX = re.compile(r"([ _.-](hr|gt|hq|srf_\d+|x\d+))+$")  # baby_GT, img_001_SRF_4_HR
_SCALE_SUFFIX = re.compile(r"[ _.-]?x[2-8]$")
_NAME_END = re.compile(r"(?=[ _.(-]|x\d|$)")


class Match(NamedTuple):
    """An LR image or a result (`path`), and its ground truth. `scale` is None if no path states one."""

    hr_path: Path
    path: Path
    dataset: str
    scale: int | None


@dataclass(frozen=True)
class Layout:
    """The roles of the files of one dataset.

    Attributes:
        hr_scales: Each ground-truth path in order, with the one scale that it was cropped for, or None.
        lr_matches: The LR images, at any scale.
        skipped_paths: Files named after a ground-truth image, such as results beside it.
    """

    hr_scales: dict[Path, int | None]
    lr_matches: list[Match]
    skipped_paths: list[Path]


class MatchRequest(NamedTuple):
    """Ground truth under `directory` that needs results at `scale`, in a subdirectory `case` if that is not empty."""

    dataset: str
    directory: Path
    hr_paths: Sequence[Path]
    scale: int
    case: str = ""


def make_directory_name(name: str) -> str:
    """Return a portable directory name for a method, dataset or case. Of a path, it takes the last component."""
    return re.sub(r"[^\w.+-]+", "_", Path(name).absolute().name).strip(".") or "_"


class NameIndex:
    """Finds the ground truth that a file is named after: baby.png for babyx4.png, baby_x4_SwinIR.png or sr_baby.png."""

    def __init__(self, hr_paths: Iterable[Path], directory: Path) -> None:
        self._keys = {path: _make_directory_key(_list_subdirectories(path, directory)) for path in hr_paths}
        self._directory_patterns = {_mask_digits(name) for key in self._keys.values() for name in key}
        # By file name, and then by each suffix of the directory key, down to the empty one.
        self._paths: dict[str, dict[DirectoryKey, list[Path]]] = defaultdict(lambda: defaultdict(list))
        for path, key in self._keys.items():
            stem = path.stem.casefold()
            for name in {_normalize_name(stem), _normalize_name(_HR_SUFFIX.sub("", stem))}:
                for start in range(len(key) + 1):
                    self._paths[name][key[start:]].append(path)

    def find_candidates(self, path: Path, directory: Path) -> list[Path]:
        """Return the ground truth of `path`, which lies under `directory`. Several entries mean an ambiguous name.

        The longest name wins. Images of one name are told apart by their subdirectories, which `path` must repeat.
        """
        name = next((name for name in _list_names(path.stem) if name in self._paths), None)
        if name is None:
            return []
        key = _make_directory_key(_list_subdirectories(path, directory))
        # A subdirectory like those of the ground truth must be the same one: s002/im4.png is not s001/im4.png.
        required = {part for part in key if _mask_digits(part) in self._directory_patterns}
        for length in range(len(key), 0 if required else -1, -1):
            for start in range(len(key) - length, -1, -1):
                part = key[start : start + length]
                candidates = [p for p in self._paths[name].get(part, ()) if required.issubset(self._keys[p])]
                if candidates:
                    candidates = [p for p in candidates if self._keys[p] == part] or candidates
                    return [p for p in candidates if _normalize_name(p.stem.casefold()) == name] or candidates
        return []


def match_dataset(
    directory: Path, paths: Sequence[Path], lr_directory: Path | None = None, lr_paths: Sequence[Path] = ()
) -> Layout:
    """Divide `paths`, which lie under `directory`, into ground truth and LR images, and pair them.

    With `lr_directory`, the LR images are `lr_paths` under it, and those under `directory` are ignored.

    Raises:
        DatasetError: There is no ground truth, it has several splits, or an LR image has not exactly one.
    """
    roles = {path: _get_role(_list_subdirectories(path, directory), path.stem) for path in paths}
    context = _list_context(directory)
    directory_role = _get_role(context) or ("lr" if _names_degradation(context) else None)
    if lr_directory:
        lr_paths = [p for p in lr_paths if _get_role(_list_subdirectories(p, lr_directory), p.stem) != "hr"] or lr_paths
        lr_files = set(map(os.path.realpath, lr_paths))
        roles |= {path: "lr" for path in paths if os.path.realpath(path) in lr_files}
    if directory_role == "lr":
        roles |= {path: "lr" for path, role in roles.items() if role is None}
    roles |= dict.fromkeys(_find_unlabeled_lr_images(directory, roles), "lr")

    labeled = NameIndex((path for path in paths if roles[path] == "hr"), directory)
    skipped = {path: None for path in paths if roles[path] in (None, "sr") and labeled.find_candidates(path, directory)}
    skipped |= dict.fromkeys(_find_scaled_variants([path for path in paths if roles[path] != "lr"]))
    hr_paths = [path for path in paths if roles[path] != "lr" and path not in skipped]
    if not hr_paths:
        raise DatasetError(
            f"{paths[0]} is an LR image by its path, and {directory} has no ground truth: name the HR directory",
            "lr_directory",
            parameter="role",
            value=directory,
        )
    _check_single_split(directory, hr_paths)
    hr_scales = _read_hr_scales(directory, hr_paths, roles, context)

    if not lr_directory:
        lr_paths = [path for path in paths if roles[path] == "lr"]
    return Layout(hr_scales, _match_lr_images(directory, hr_scales, lr_directory or directory, lr_paths), list(skipped))


def match_results(
    directory: Path, paths: Sequence[Path], requests: Sequence[MatchRequest]
) -> dict[tuple[Path, int, str], Match]:
    """Find among `paths`, which lie under `directory`, one result for every ground-truth image of every request.

    Returns:
        The matches by ground-truth path, scale and case.

    Raises:
        DatasetError: An image has no result or several, or a result would serve two images, datasets or scales.
    """
    dataset_names = {_get_dataset_key(request.directory) for request in requests}
    matches = {}
    users: dict[Path, Match] = {}
    for request in requests:
        scale_count = len({other.scale for other in requests if other.dataset == request.dataset})
        for match in _match_request(directory, paths, request, dataset_names, requires_scale=scale_count > 1):
            first = users.setdefault(match.path, match)
            if first != match:
                raise DatasetError(
                    f"{match.path} would be the result for both {first.hr_path} and {match.hr_path}: "
                    "put each dataset's results in a subdirectory of its name",
                    parameter="result",
                    value=match.path,
                )
            matches[match.hr_path, request.scale, request.case] = match
    return matches


def read_scale(directory_names: Sequence[str], stem: str, hr_path: Path | None = None) -> int | None:
    """Return the scale that a path states nearest to its end, as x4, 4x, scale_4 or SRF_4.

    What it repeats of `hr_path` states nothing: that file's whole name, and magnifications such as 10x.
    """
    hr_tokens: Collection[str] = ()
    if hr_path:
        hr_tokens = {token for part in hr_path.absolute().parts for token in _split_tokens(part)}
        stem = _remove_name(stem, hr_path.stem)
    for name in stem, *reversed(directory_names):
        for token in reversed(_split_tokens(name)):
            found = _SCALE_TOKEN.fullmatch(token) or (token not in hr_tokens and _MAGNIFICATION_TOKEN.fullmatch(token))
            if found and 2 <= int(found[1]) <= MAX_SCALE:
                return int(found[1])
    return None


def group_by_name(paths: Iterable[Path]) -> list[list[Path]]:
    """Return the groups of two or more paths whose file names differ at most by a final scale: baby and babyx2."""
    groups = defaultdict(list)
    for path in paths:
        groups[_SCALE_SUFFIX.sub("", path.stem.casefold())].append(path)
    return [group for group in groups.values() if len(group) > 1]


def get_dataset_title(directory: Path) -> str:
    """Return the name of the nearest directory that is more than a label: Set5 for Set5/HR/x2."""
    parts = _list_absolute_parts(directory)
    return next((part for part in reversed(parts) if _make_directory_key([part])), parts[-1])


def _match_lr_images(
    directory: Path, hr_scales: Mapping[Path, int | None], lr_directory: Path, lr_paths: Sequence[Path]
) -> list[Match]:
    index = NameIndex(hr_scales if lr_paths else (), directory)
    context = _list_context(lr_directory)
    matches = []
    for path in lr_paths:
        directory_names = (*context, *_list_subdirectories(path, lr_directory))
        candidates = []
        for hr_path in index.find_candidates(path, lr_directory):
            suffix = _LR_SCALE_SUFFIX.search(path.stem)
            scale = int(suffix[1]) if suffix else read_scale(directory_names, path.stem, hr_path)
            if hr_scales[hr_path] is None or scale in (None, hr_scales[hr_path]):
                candidates.append(Match(hr_path, path, str(directory), scale or hr_scales[hr_path]))
        if not candidates:
            raise DatasetError(f"the LR image {path} has no ground truth in {directory}", parameter="hr", value=path)
        _check_unambiguous(path, [match.hr_path for match in candidates])
        matches.append(candidates[0])
    return matches


def _match_request(
    directory: Path, paths: Sequence[Path], request: MatchRequest, dataset_names: set[str], *, requires_scale: bool
) -> Iterator[Match]:
    index = NameIndex(request.hr_paths, request.directory)
    ancestors = _list_absolute_parts(directory)
    found = defaultdict(list)
    other_scales = {}
    for path in _select_dataset_results(directory, paths, request, dataset_names):
        candidates = index.find_candidates(path, directory)
        if not candidates or _belongs_to_sibling(path, directory, candidates[0], request.directory):
            continue
        scale = read_scale((*ancestors, *_list_subdirectories(path, directory)), path.stem, candidates[0])
        if scale == request.scale or (scale is None and not requires_scale):
            _check_unambiguous(path, candidates)
            found[candidates[0]].append(path)
        else:
            other_scales[candidates[0]] = Match(candidates[0], path, request.dataset, scale)

    missing = [hr_path for hr_path in request.hr_paths if hr_path not in found]
    if missing:
        raise _make_missing_result_error(directory, request, missing, other_scales.get(missing[0]))
    for hr_path in request.hr_paths:
        results = found[hr_path]
        if len(results) > 1:  # copies of the inputs may lie beside the result
            roles = [_get_role(_list_subdirectories(path, directory), path.stem) for path in results]
            results = [path for path, role in zip(results, roles, strict=True) if role in (None, "sr")] or results
        if len(results) > 1:
            raise DatasetError(
                f"{hr_path} has more than one result: {results[0]} and {results[1]}; "
                f"name a subdirectory, or a pattern such as '{directory / '*_NAME.png'}'",
                parameter="results",
                value=hr_path,
            )
        yield Match(hr_path, results[0], request.dataset, request.scale)


def _select_dataset_results(
    directory: Path, paths: Sequence[Path], request: MatchRequest, dataset_names: set[str]
) -> list[Path]:
    """Keep the paths in subdirectories named after the dataset, or else those that name no other dataset."""
    if request.case:
        case_name = make_directory_name(request.case).casefold()
        paths = [path for path in paths if case_name in map(str.casefold, _list_subdirectories(path, directory))]
    own_name = _get_dataset_key(request.directory)
    names = {path: _list_mentioned_names(_list_subdirectories(path, directory)) for path in paths}
    own_paths = [path for path in paths if own_name in names[path]]
    if own_paths:
        return own_paths
    other_names = (dataset_names | _PUBLIC_NAMES if own_name in _PUBLIC_NAMES else dataset_names) - {own_name}
    directory_names = _list_mentioned_names(_list_context(directory))
    if other_names & directory_names and own_name not in directory_names:
        return []
    return [path for path in paths if not other_names & names[path]]


def _belongs_to_sibling(path: Path, directory: Path, hr_path: Path, hr_directory: Path) -> bool:
    """Whether a subdirectory in `path` is named after a neighboring dataset that has an image of the same name."""
    subdirectories = _list_subdirectories(path, directory)
    names = [name for name in subdirectories if _make_directory_key([name]) and name not in hr_path.parts]
    if not names or _get_dataset_key(hr_directory) in _list_mentioned_names(subdirectories):
        return False
    parts = _list_absolute_parts(hr_path)
    index = max(i for i, part in enumerate(parts[:-1]) if part == get_dataset_title(hr_directory))
    siblings = (Path(*parts[:index], name, *parts[index + 1 :]) for name in names)
    return any(sibling.exists() and not sibling.samefile(path) for sibling in siblings)


def _make_missing_result_error(
    directory: Path, request: MatchRequest, missing: Sequence[Path], rejected: Match | None
) -> DatasetError:
    if rejected:
        reason = f"states x{rejected.scale}" if rejected.scale else "states no scale, and several are being scored"
        message = f"{missing[0]} has no x{request.scale} result: the path {rejected.path.absolute()} {reason}"
        return DatasetError(message, "scale", "scales", parameter="scale", value=rejected.path)
    case = f" in a subdirectory {make_directory_name(request.case)}" if request.case else ""
    others = f" or for {len(missing) - 1} more" if len(missing) > 1 else ""
    message = f"{directory} has no x{request.scale} result{case} for {missing[0]}{others}"
    return DatasetError(message, "sets", "scales", parameter="result", value=missing[0])


def _check_unambiguous(path: Path, hr_paths: Sequence[Path]) -> None:
    if len(hr_paths) > 1:
        raise DatasetError(f"{path} could belong to {hr_paths[0]} or to {hr_paths[1]}", parameter="name", value=path)


def _check_single_split(directory: Path, hr_paths: Sequence[Path]) -> None:
    splits: dict[str, Path] = {}
    for path in hr_paths:
        tokens = (token for name in _list_subdirectories(path, directory) for token in _split_tokens(name))
        split = next((_SPLITS[token] for token in tokens if token in _SPLITS), None)
        if split:
            splits.setdefault(split, path.parent)
    if len(splits) > 1:
        listing = " and ".join(map(str, splits.values()))
        message = f"{directory} holds more than one split, in {listing}: name the HR directory of one"
        raise DatasetError(message, "lr_directory", parameter="split", value=directory)


def _find_unlabeled_lr_images(directory: Path, roles: Mapping[Path, Role | None]) -> list[Path]:
    """A subdirectory X4 or BIx4 holds LR images if any of them is named after an image outside such subdirectories."""
    inside: list[Path] = []
    outside: list[Path] = []
    for path, role in roles.items():
        names = _list_subdirectories(path, directory)
        if role in (None, "hr"):
            is_inside = not _get_role(names) and any(_SCALE_TOKEN.fullmatch(name.casefold()) for name in names)
            (inside if is_inside else outside).append(path)
    index = NameIndex(outside if inside else (), directory)
    for path in inside:  # X4/baby_GTx4.png owes its label to baby_GT.png
        if any(roles[path] in (None, roles[hr_path]) for hr_path in index.find_candidates(path, directory)):
            return inside
    return []


def _find_scaled_variants(paths: Sequence[Path]) -> Iterator[Path]:
    """Yield baby_x2.png if baby.png lies beside it: it is that image's input or result."""
    stems = {(path.parent, path.stem.casefold()) for path in paths}
    for path in paths:
        stem, count = _SCALE_SUFFIX.subn("", path.stem.casefold())
        if count and (path.parent, stem) in stems:
            yield path


def _read_hr_scales(
    directory: Path, hr_paths: Sequence[Path], roles: Mapping[Path, Role | None], context: Sequence[str]
) -> dict[Path, int | None]:
    """Images labeled HR may be cropped for one scale each, as in HR/x2 and HR/x3.

    File names count only if they differ in scale, because every name in Urban100 ends in _SRF_4_HR.
    """
    by_directory: dict[Path, int | None] = dict.fromkeys(hr_paths)
    by_name: dict[Path, int | None] = dict.fromkeys(hr_paths)
    for path in hr_paths:
        if (roles[path] or _get_role(context)) == "hr":
            by_directory[path] = read_scale((*context, *_list_subdirectories(path, directory)), "", path)
            suffix = _HR_SUFFIX.search(path.stem.casefold())
            by_name[path] = by_directory[path] or read_scale((), suffix[0] if suffix else "")
    return by_name if len(set(by_name.values()) - {None}) > 1 else by_directory


def _get_role(directory_names: Sequence[str], stem: str = "") -> Role | None:
    """The label nearest to the file decides. In a file name, only the last token before any scale is a label."""
    stem_tokens = list(_split_tokens(stem))
    while stem_tokens and _SCALE_TOKEN.fullmatch(stem_tokens[-1]) and not _get_token_role(stem_tokens[-1]):
        stem_tokens.pop()
    for tokens in stem_tokens[-1:], *map(_split_tokens, reversed(directory_names)):
        roles = {role for role in map(_get_token_role, tokens) if role}
        if roles:
            roles = roles - {"sr"} or roles
            return roles.pop() if len(roles) == 1 else None  # HR_LR_pairs is neither
    return None


def _names_degradation(directory_names: Sequence[str]) -> bool:
    """Whether the names state a degradation and a scale, as BIx4 and val_sharp_bicubic/X4 do."""
    tokens = (token for name in directory_names for token in _split_tokens(name))
    return any(map(_DEGRADATION_TOKEN.fullmatch, tokens)) and bool(read_scale(directory_names, ""))


def _get_token_role(token: str) -> Role | None:
    return next((role for role, pattern in _ROLE_TOKENS.items() if pattern.fullmatch(token)), None)


def _list_context(directory: Path) -> tuple[str, ...]:
    """The last components of `directory` that describe its files: its name, and those above a scale or dataset."""
    parts = _list_absolute_parts(directory)
    start = len(parts) - 1
    while start and (_SCALE_TOKEN.fullmatch(parts[start].casefold()) or _get_key(parts[start]) in _PUBLIC_NAMES):
        start -= 1
    # Above a dataset's name only a bare label counts: LR/Set5, but not lr_experiments/Set5.
    if start < len(parts) - 1 and _get_key(parts[start + 1]) in _PUBLIC_NAMES and _get_key(parts[start]):
        start += 1
    return parts[start:]


def _list_absolute_parts(path: Path) -> tuple[str, ...]:
    """Symbolic links are not resolved, because the names that the user gave are the ones that count."""
    return Path(os.path.normpath(path.absolute())).parts


def _list_subdirectories(path: Path, directory: Path) -> tuple[str, ...]:
    return path.parts[len(directory.parts) : -1]


@lru_cache(maxsize=4096)
def _split_tokens(name: str) -> tuple[str, ...]:
    """Split at punctuation, and inside EDSRx4, edsrx4 and matlabLRx4. SRF_4, scale_4 and low_res are one token each."""
    name = re.sub(r"(?:(?<=[A-Z])|(?<=sr))(?=x\d)|(?<=[a-z])(?=LRx\d)", " ", name).casefold()
    name = re.sub(r"(?:(?<=srf)|(?<=scale))_(?=\d)|(?:(?<=high)|(?<=low))[ _-](?=res)", "", name)
    return tuple(re.findall(r"[^\W_]+", name))


@lru_cache(maxsize=4096)
def _get_key(directory_name: str) -> str:
    """What a directory's name says besides role and scale: div2k_valid for DIV2K_valid_LR_bicubic."""
    tokens = []
    for token in _split_tokens(directory_name):
        role = _get_token_role(token)
        if role == "lr":  # the degradation follows
            break
        if not role and not _SCALE_TOKEN.fullmatch(token):
            tokens.append(DATASET_ALIASES.get(token, token))
    return "_".join(tokens)


def _make_directory_key(directory_names: Sequence[str]) -> DirectoryKey:
    return tuple(filter(None, map(_get_key, directory_names)))


def _get_dataset_key(directory: Path) -> str:
    return _get_key(get_dataset_title(directory))


def _list_mentioned_names(directory_names: Sequence[str]) -> set[str]:
    """Each directory's key, and any public dataset within it, as in EDSR_Set5."""
    keys = _make_directory_key(directory_names)
    return {*keys, *(token for key in keys for token in key.split("_") if token in _PUBLIC_NAMES)}


def _list_names(stem: str) -> Iterator[str]:
    """The names that `stem` may derive from, longest first. A prefix without digits is dropped last."""
    stem = stem.casefold()
    starts = [0, *(gap.end() for gap in re.finditer("[ _-]", re.split(r"\d", stem)[0]))]
    ends = [end.start() for end in _NAME_END.finditer(stem)]
    return (_normalize_name(stem[start:end]) for start in starts for end in reversed(ends))


def _remove_name(stem: str, hr_stem: str) -> str:
    """Blank out `hr_stem` within `stem`, or else its form without suffix, which leaves x4 of babyx4 as a token."""
    for name in hr_stem.lower(), _HR_SUFFIX.sub("", hr_stem.lower()):
        for spelling in name, _normalize_name(name):
            start = stem.lower().find(spelling)
            if spelling and start >= 0:
                return f"{stem[:start]} {stem[start + len(spelling) :]}"
    return stem


def _normalize_name(name: str) -> str:
    """Give img_001 and img001 one spelling."""
    return re.sub(r"(?<=[a-z])[ _-](?=\d)", "", name)


def _mask_digits(name: str) -> str:
    return re.sub(r"\d+", "#", name)
