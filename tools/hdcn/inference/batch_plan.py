"""Planning a batch: the output path and format of each image, and every error that is known before upscaling."""

import os
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from hdcn.errors import ArgumentError, DatasetError, HdcnError, ImageDecodeError, OutputError, OutputExistsError
from hdcn.image_io.discovery import find_images, has_image_suffix
from hdcn.image_io.formats import ANIMATION_MESSAGE, Header
from hdcn.image_io.read import read_header
from hdcn.image_io.write import FORMATS, Encoding, get_format_by_suffix
from hdcn.inference.cascade import Size
from hdcn.inference.model import Edge
from hdcn.inference.sizes import TargetSize
from hdcn.utils.outputs import check_output_paths

PER_IMAGE_ERRORS = (HdcnError, OSError, MemoryError)  # these fail one image, not the batch

_DOCUMENT_SUFFIXES = (".pdf", ".eps", ".ps")  # an output with one of these names a file, although we cannot write it


@dataclass(frozen=True)
class BatchRequest:
    """The arguments of `hdcn upscale`. Raises ArgumentError if they are invalid."""

    inputs: Sequence[Path]
    output: str | None  # not a Path, because a trailing slash marks a directory
    target: TargetSize
    format: str | None = None  # a suffix without its dot
    quality: int | None = None
    strip: bool = False
    overwrite: bool = False
    skip_existing: bool = False
    ensemble: bool = False
    edge: Edge = "default"

    def __post_init__(self) -> None:
        if self.quality is not None and not 1 <= self.quality <= 100:
            message = f"quality must be from 1 to 100, not {self.quality}"
            raise ArgumentError(message, parameter="quality", value=self.quality)
        if self.format and not get_format_by_suffix(f".{self.format}"):
            message = f"cannot write {self.format}: the formats are {', '.join(FORMATS)}"
            raise ArgumentError(message, parameter="format", value=self.format)
        if self.overwrite and self.skip_existing:
            message = "existing outputs cannot be both replaced and skipped"
            raise ArgumentError(message, "overwrite", "skip_existing", parameter="skip_existing", value=True)
        if self.output == "-":
            message = "cannot write to standard output: name a file or a directory"
            raise ArgumentError(message, parameter="output", value=self.output)


@dataclass(frozen=True)
class FileResult:
    """The result for one input image, or for an input directory that failed."""

    source: Path
    output: Path | None = None
    error: HdcnError | None = None
    skipped: bool = False  # the output exists already
    warnings: Sequence[str] = ()  # what the output does not preserve


@dataclass(frozen=True)
class Job:
    """One file to upscale."""

    source: Path
    output: Path
    header: Header
    encoding: Encoding
    warnings: Sequence[str]
    output_sizes: Sequence[Size] = ()  # one for each page


class BatchPlan:
    """The `jobs` to run, and the `early_results` of inputs that fail or are skipped.

    Planning creates the output directories. Raises ArgumentError if the request is invalid as a whole.
    """

    def __init__(self, request: BatchRequest) -> None:
        self.request = request
        self.jobs: list[Job] = []
        self.early_results: list[FileResult] = []
        self._output_file = _get_output_file(request)
        self._format = _get_output_format(request, self._output_file)
        self._source_by_output: dict[str, Path] = {}
        self._writable_directories: set[Path] = set()

        default_outputs = dict(self._list_default_outputs())
        self._input_by_file_id = {_get_file_id(source): source for source in default_outputs}
        candidates = []
        for source, output in default_outputs.items():
            with self._record_errors(source):
                candidates.append(self._create_job(source, output))
        self._check_quality_is_used(candidates)

        output_counts = Counter(_normalize_path(job.output) for job in candidates)
        for job in candidates:
            if output_counts[_normalize_path(job.output)] > 1 and job.output != default_outputs[job.source]:
                # Converted to PNG, a.jpg becomes a.jpg.png if the input a.png needs the name a.png.
                job = replace(job, output=job.output.with_stem(job.output.stem + job.source.suffix))
            with self._record_errors(job.source):
                self._add_job(job)

    def check_output(self, output: Path) -> None:
        """Raise OutputError unless `output` may be written. Any existing file needs `overwrite`, even one of ours."""
        file_id = _get_file_id(output)
        same_inputs = [self._input_by_file_id[file_id]] if file_id and file_id in self._input_by_file_id else []
        check_output_paths([output], overwrite=True, inputs=same_inputs)
        if file_id and not self.request.overwrite:
            raise OutputExistsError(f"{output} exists", "overwrite", "skip_existing", value=output)

    @contextmanager
    def _record_errors(self, source: Path) -> Iterator[None]:
        try:
            yield
        except PER_IMAGE_ERRORS as error:
            self._record_error(source, error)

    def _record_error(self, source: Path, error: Exception) -> None:
        self.early_results.append(make_failure_result(source, error))

    def _list_default_outputs(self) -> Iterator[tuple[Path, Path]]:
        """Yield each input image with its output path, before a format conversion changes the suffix."""
        inputs = list(dict.fromkeys(self.request.inputs))
        tag = self.request.target.tag
        output_directory = Path(self.request.output) if self.request.output else None
        for source in inputs:
            if not os.path.isdir(source):  # noqa: PTH112 (Path.is_dir raises PermissionError on Python 3.12)
                name = f"{source.stem}_{tag}{source.suffix}"
                yield source, self._output_file or (output_directory or source.parent) / name
                continue
            if output_directory and len(inputs) == 1:
                output_root = output_directory
            else:
                named_source = _resolve_path(source) if source.name in ("", "..") else source
                output_root = (output_directory or named_source.parent) / f"{named_source.name}_{tag}"
            for path in self._find_input_images(source, output_root):
                yield path, output_root / path.relative_to(source)

    def _find_input_images(self, directory: Path, output_root: Path) -> list[Path]:
        error_count = len(self.early_results)
        paths = find_images(directory, self._record_error)
        output_root = _resolve_path(output_root)
        if _resolve_path(directory) in output_root.parents:  # the outputs of earlier runs are not inputs
            paths = [path for path in paths if output_root not in _resolve_path(path).parents]
        if not paths and len(self.early_results) == error_count:
            self._record_error(directory, DatasetError("the directory has no images", value=directory))
        return paths

    def _create_job(self, source: Path, output: Path) -> Job:
        request = self.request
        header = read_header(source)
        if header.animated:
            raise ImageDecodeError(ANIMATION_MESSAGE, value=source)
        encoding = Encoding.from_header(header, self._format, request.quality)
        output_format = encoding.format
        if get_format_by_suffix(output.suffix) != output_format:
            suffix = f".{request.format}" if request.format else FORMATS[output_format].suffixes[0]
            output = output.with_name(output.name.removesuffix(source.suffix) + suffix)

        warnings = []
        if not self._format and output_format != header.format:
            input_format = f"this kind of {header.format}" if header.format in FORMATS else header.format
            warnings.append(f"we cannot write {input_format}, so it becomes {output_format}")
        if request.quality and not FORMATS[output_format].takes_quality:
            warnings.append(f"{output_format} takes no quality, and stays lossless")
        return Job(source, output, header, encoding, warnings)

    def _check_quality_is_used(self, jobs: list[Job]) -> None:
        formats = sorted({job.encoding.format for job in jobs})
        if self.request.quality and formats and not any(FORMATS[name].takes_quality for name in formats):
            message = f"the output would be {' and '.join(formats)}, which takes no quality"
            raise ArgumentError(message, "format", parameter="quality", value=self.request.quality)

    def _add_job(self, job: Job) -> None:
        first_source = self._source_by_output.setdefault(_normalize_path(job.output), job.source)
        if first_source != job.source:
            if first_source.samefile(job.source):
                return
            raise OutputExistsError(f"{job.output} is also the output of {first_source}", value=job.output)
        is_input = _get_file_id(job.output) in self._input_by_file_id
        if self.request.skip_existing and job.output.is_file() and not is_input:
            self.early_results.append(FileResult(job.source, job.output, skipped=True))
            return
        self.check_output(job.output)
        output_sizes = [self.request.target.compute_output_size(size) for size in job.header.shapes]
        job.encoding.check_shapes(output_sizes)
        self._create_output_directory(job.output)
        self.jobs.append(replace(job, output_sizes=output_sizes))

    def _create_output_directory(self, output: Path) -> None:
        if output.parent in self._writable_directories:
            return
        try:
            output.parent.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=output.parent).close()
        except OSError as error:
            raise OutputError(f"cannot write {output}: {error.strerror}", value=output) from error
        self._writable_directories.add(output.parent)


def make_failure_result(source: Path, error: Exception) -> FileResult:
    """Return a result with a copy of `error` that has no traceback, which would keep the image in memory."""
    if isinstance(error, HdcnError):
        copy = type(error).__new__(type(error), *error.args)
        vars(copy).update(vars(error))
        return FileResult(source, error=copy)
    message = getattr(error, "strerror", None) or str(error) or "out of memory"
    return FileResult(source, error=HdcnError(message, value=source))


def _get_output_file(request: BatchRequest) -> Path | None:
    """Return `request.output` if it names a file, and None if it names a directory or is absent."""
    if not request.output or request.output.endswith(("/", os.sep)):
        return None
    path = Path(request.output)
    if path.is_dir() or not (has_image_suffix(path) or path.suffix.lower() in _DOCUMENT_SUFFIXES):
        return None
    if len(request.inputs) > 1 or request.inputs[0].is_dir():
        message = f"several images cannot be written to the one file {path}: name a directory"
        raise ArgumentError(message, parameter="output", value=request.output)
    return path


def _get_output_format(request: BatchRequest, output_file: Path | None) -> str | None:
    """Return the requested key of FORMATS, or None to keep the format of each input."""
    option_format = get_format_by_suffix(f".{request.format}") if request.format else None
    if output_file is None:
        return option_format
    suffix_format = get_format_by_suffix(output_file.suffix)
    if not suffix_format:
        message = f"cannot write {output_file}: the formats are {', '.join(FORMATS)}"
        raise ArgumentError(message, parameter="output", value=request.output)
    if option_format not in (None, suffix_format):
        message = f"format={request.format} contradicts the suffix of {output_file}"
        raise ArgumentError(message, parameter="format", value=request.format)
    return suffix_format


def _resolve_path(path: Path) -> Path:
    return Path(os.path.realpath(path))  # Path.resolve raises on a symlink loop on Python 3.12


def _normalize_path(path: Path) -> str:
    """Return a key that is equal for all names of one output, whether or not it exists."""
    real_path = os.path.realpath(path)
    return real_path if sys.platform == "linux" else real_path.casefold()


def _get_file_id(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino
