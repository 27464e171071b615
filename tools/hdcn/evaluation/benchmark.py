"""`bench` and `score`: their arguments, checked and turned into an `Evaluation`."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from hdcn.data.datasets import ImageDataset, get_public_name, resolve_dataset
from hdcn.data.matching import MAX_SCALE
from hdcn.errors import ArgumentError
from hdcn.evaluation.methods import CallableMethod, Method, ModelMethod, get_input_format
from hdcn.evaluation.metrics import CHANNELS, check_peak
from hdcn.evaluation.pipeline import Cell, Evaluation
from hdcn.evaluation.protocols import PAPER, Protocol, get_protocol
from hdcn.evaluation.results import ModelInfo, Row, Scores, ScoreSettings, read_published_rows
from hdcn.inference.cascade import count_output_pixels
from hdcn.inference.engines import check_engine_options
from hdcn.inference.engines.choose import is_long_job
from hdcn.inference.upscaler import Upscaler, open_deploy_upscaler, open_upscaler, resolve_deploy_caffemodel
from hdcn.models.loading import LoadedWeights, load_weights
from hdcn.utils.arguments import check_callback, check_choice, check_flag, check_integer, convert_path_argument
from hdcn.utils.files import hash_file
from hdcn.utils.machine import get_thread_count
from hdcn.utils.paths import StrPath
from hdcn.utils.progress import ProgressCallback

ModelSource = StrPath | Callable[..., Any]
Models = ModelSource | Sequence[ModelSource] | Mapping[str, ModelSource]

_PASSES = {"cascade": ["cascade"], "single": ["single"], "both": ["cascade", "single"]}


def bench(
    weights: Models = "hdcn",
    *,
    sets: StrPath | Sequence[StrPath] | None = None,
    scales: int | Sequence[int] | None = None,
    protocol: str = "paper",
    channels: str | None = None,
    lr_directory: StrPath | None = None,
    results: Mapping[str, StrPath] | None = None,
    published: str | Sequence[str] | None = None,
    passes: str = "cascade",
    ensemble: bool = False,
    deploy: StrPath | None = None,
    engine: str = "auto",
    precision: str = "fp32",
    peak: float | None = None,
    outputs: Mapping[str, StrPath] | None = None,
    save: StrPath | None = None,
    overwrite: bool = False,
    progress: ProgressCallback | None = None,
) -> Scores:
    """Score models and other methods' result files, beside interpolation and the published figures.

    A model is a pretrained name, a weights file, a run directory, a function or a `torch.nn.Module`.
    A function is called as `function(image, scale)`, on a float32 array of height x width x channels. A Module is
    called as `module(batch)`, on 1 x channels x height x width, on its own device, in eval mode without gradients.
    Both return the same layout. Values are in [0, 1]; the result is clipped and rounded for them.
    The attribute `input_format` of the function or Module chooses its input:

    - "rgb", the default: the LR image in RGB. The output is `scale` times as high and wide.
    - "y": MATLAB's Y channel of the LR image. The output is `scale` times as high and wide.
    - "bicubic_y": that Y channel upscaled by bicubic, as in our shards. The output has the same size, and `passes`
      applies.

    Args:
        weights: One model, several, several by name, or "none".
        sets: Public datasets or directories. The default is the protocol's.
        scales: The default is the dataset's own if its files have any, and else the protocol's.
        protocol: "paper" or "everyday".
        channels: "rounded", "luminance" or "rgb". The default is "rounded", and "rgb" for the everyday protocol.
        lr_directory: The stored LR images of the one dataset.
        results: Each external method's name, and the directory of its SR images.
        published: The published methods to list, or "none". The default is all that are comparable.
        passes: How a x2 model reaches other scales: "cascade", "single" or "both".
        ensemble: Add a row NAME+ for each model, averaged over the 8 dihedral transforms.
        deploy: A prototxt in which Caffe runs the weights, which must be .caffemodel files.
        engine: What runs the weights.
        precision: "fp32", or a faster one as in `Model`.
        peak: The peak signal value, if it is not the maximum of the images' type.
        outputs: A path for any of "json", "csv", "per_picture", "markdown" and "latex".
        save: A directory for the SR images.
        overwrite: Replace files that are not unedited outputs of hdcn.
        progress: Receives a ProgressStatus, and may raise to cancel.

    Raises:
        HdcnError: An argument, a dataset, the weights or an output path is invalid.
    """
    benchmark = Benchmark(
        weights,
        sets=sets,
        scales=scales,
        protocol=protocol,
        channels=channels,
        lr_directory=lr_directory,
        results=results,
        published=published,
        passes=passes,
        ensemble=ensemble,
        deploy=deploy,
        engine=engine,
        precision=precision,
        peak=peak,
        progress=progress,
    )
    return benchmark.run(outputs=outputs, save=save, overwrite=overwrite, progress=progress)


def score(
    results: StrPath,
    originals: StrPath,
    scale: int,
    *,
    channels: str = PAPER.channels,
    border: int | None = None,
    peak: float | None = None,
    outputs: Mapping[str, StrPath] | None = None,
    overwrite: bool = False,
    progress: ProgressCallback | None = None,
) -> Scores:
    """Score the SR images in the directory `results` against `originals`, a directory or a public dataset.

    `border` pixels are shaved from each side, by default `scale`. The other keywords are those of `bench`.

    Raises:
        DatasetError: A result is missing or ambiguous, or has another size or bit depth than its ground truth.
        HdcnError: An argument or an output path is invalid.
    """
    location = convert_path_argument("results", results)
    convert_path_argument("originals", originals)
    scale = check_integer("scale", scale, 1, MAX_SCALE)
    border = scale if border is None else check_integer("border", border, 0)
    check_choice("channels", channels, list(CHANNELS))
    settings = ScoreSettings(None, channels, border, check_peak(peak))
    datasets = _open_datasets([originals], None, progress)
    cells = [Cell(name, scale, dataset.list_sources(scale)) for name, dataset in datasets.items()]
    evaluation = Evaluation(PAPER, settings, datasets, cells)
    evaluation.add_result_files(get_results_name(location), location)
    return evaluation.run(outputs=outputs, overwrite=overwrite, progress=progress)


class Benchmark(Evaluation):
    """The `Evaluation` that `bench` runs. It takes the same arguments; `progress` is that of downloads.

    Attributes:
        models: The methods that come from `weights`.
        weights: The loaded weights by name. Python models and those with a deploy prototxt have none.
        runs: The run directories among the weights.
    """

    def __init__(
        self,
        weights: Models = "hdcn",
        *,
        sets: StrPath | Sequence[StrPath] | None = None,
        scales: int | Sequence[int] | None = None,
        protocol: str = "paper",
        channels: str | None = None,
        lr_directory: StrPath | None = None,
        results: Mapping[str, StrPath] | None = None,
        published: str | Sequence[str] | None = None,
        passes: str = "cascade",
        ensemble: bool = False,
        deploy: StrPath | None = None,
        engine: str = "auto",
        precision: str = "fp32",
        peak: float | None = None,
        progress: ProgressCallback | None = None,
    ) -> None:
        rules = get_protocol(protocol)
        channels = rules.channels if channels is None else channels
        check_choice("channels", channels, list(CHANNELS))
        settings = ScoreSettings(rules.name, channels, peak=check_peak(peak))
        result_locations = _check_results(results)
        sources = name_models(weights)
        factory = ModelFactory(sources, passes, ensemble, deploy, engine, precision)
        self.weights = factory.weights
        self.runs = [Path(s) for s in sources.values() if not callable(s) and Path(s, "run.json").exists()]

        dataset_names = rules.sets if sets is None else _make_list(sets)
        datasets = _open_datasets(dataset_names, lr_directory, progress)
        super().__init__(rules, settings, datasets, _list_cells(datasets, scales, rules))
        self.published_rows = self._select_published_rows(published, set(map(get_public_name, dataset_names)))

        # With enough images each thread takes whole images, and otherwise tiles.
        parallel_tiles = sum(len(cell.sources) for cell in self.cells) < get_thread_count()
        self.models = factory.open_methods(parallel_tiles, sum(map(_estimate_output_pixels, self.cells)))
        self.methods = [*rules.interpolations, *self.models]
        for name, location in result_locations.items():
            self.add_result_files(name, location)
        check_unique_names([method.name for method in self.methods])

    def list_inputs(self) -> list[Path]:
        """See `Evaluation`."""
        return super().list_inputs() + [run / name for run in self.runs for name in ("run.json", "log.csv")]

    def _select_published_rows(self, published: object, public_names: set[str | None]) -> list[Row]:
        rows = read_published_rows()
        known = {row.method.casefold(): row.method for row in rows}
        names = [] if published is None or published == "none" else _make_list(published)
        requested = [known.get(name.casefold(), name) if isinstance(name, str) else name for name in names]
        for name in requested:
            check_choice("published", name, list(known.values()))
        if published is None:
            requested = [name for name in known.values() if name != "Bicubic"]  # the measured row stands for it
        is_comparable = self.protocol is PAPER and self.settings.channels != "rgb" and not self.settings.peak
        cells = {(c.set, c.scale) for c in self.cells if c.set in public_names and not self.datasets[c.set].pairs}
        rows = [row for row in rows if is_comparable and row.method in requested and (row.set, row.scale) in cells]
        for name in requested if published is not None else ():
            if all(row.method != name for row in rows):
                message = f"{name} has no published figure for these datasets, scales, protocol and channels"
                raise ArgumentError(message, "published", parameter="published", value=name)
        return sorted(rows, key=lambda row: requested.index(row.method))


def _estimate_output_pixels(cell: Cell) -> int:
    """Extrapolate from the first image."""
    height, width = cell.sources[0].read_shape()
    lr_size = (max(1, height // cell.scale), max(1, width // cell.scale))
    return len(cell.sources) * count_output_pixels(lr_size, (height, width))


class ModelFactory:
    """Checks the options that apply to models, loads their weights, and opens a method for each row."""

    def __init__(
        self,
        sources: Mapping[str, ModelSource],
        passes: str,
        ensemble: bool,
        deploy: StrPath | None,
        engine: str,
        precision: str,
    ) -> None:
        self._sources = sources
        check_choice("passes", passes, list(_PASSES))
        self._passes = _PASSES[passes]
        check_flag("ensemble", ensemble)
        self._ensembles = [False, True] if ensemble else [False]
        self._deploy = None if deploy is None else convert_path_argument("deploy", deploy)
        self._engine = engine
        self._precision = precision
        check_engine_options(engine, precision)
        stored = {name: source for name, source in sources.items() if not callable(source)}
        for parameter, value, is_unused in (
            ("ensemble", ensemble, ensemble and not sources),
            ("passes", passes, passes != "cascade" and not sources),
            ("deploy", deploy, deploy and not stored),
            ("engine", engine, engine != "auto" and not stored),
            ("precision", precision, precision == "int8" and not stored),
        ):
            if is_unused:
                message = f"{parameter}={value} has no weights to apply to"
                raise ArgumentError(message, "weights", parameter=parameter, value=value)
        self.weights: dict[str, LoadedWeights] = {} if deploy else {n: load_weights(s) for n, s in stored.items()}

    def open_methods(self, parallel_tiles: bool, pixel_count: int) -> list[Method]:
        """Return a method for each row. `pixel_count`, the output pixels of all passes, selects the engine "auto"."""
        methods: list[Method] = []
        for (name, source), passes in product(self._sources.items(), self._passes):
            title = name if passes == self._passes[0] else f"{name}, one pass"
            if not callable(source):
                methods += self._open_stored_model(name, title, source, passes, parallel_tiles, pixel_count)
                continue
            if passes == "single" and get_input_format(source) != "bicubic_y":
                message = f"passes applies only to a model whose input_format is 'bicubic_y', and not to {name}"
                raise ArgumentError(message, parameter="passes", value=passes)
            methods += [
                CallableMethod(title + "+" * ensemble, source, single_pass=passes == "single", ensemble=ensemble)
                for ensemble in self._ensembles
            ]
        return methods

    def _open_stored_model(
        self, name: str, title: str, source: StrPath, passes: str, parallel: bool, pixel_count: int
    ) -> Iterator[ModelMethod]:
        open_model: Callable[..., Upscaler]
        origin: tuple[str, str, int | None]  # the weights' name, recipe and iteration
        if self._deploy:
            caffemodel = resolve_deploy_caffemodel(source)
            open_model = partial(open_deploy_upscaler, self._deploy, caffemodel, self._engine, self._precision)
            paths = [caffemodel, self._deploy]
            is_y_channel = True
            origin = str(caffemodel), "unknown", None
        else:
            loaded = self.weights[name]
            long_job = is_long_job(loaded.architecture, pixel_count)
            open_model = partial(
                open_upscaler, loaded.weights, self._engine, self._precision, parallel=parallel, long_job=long_job
            )
            paths = [loaded.path]
            is_y_channel = loaded.architecture.upscale_factor == 1
            origin = loaded.name, str(loaded.provenance), loaded.provenance.iteration
        upscaler = open_model(single_pass=passes == "single")
        open_single_pass = cache(partial(open_model, single_pass=True)) if is_y_channel else None
        digests = list(map(hash_file, paths))
        weights_name, recipe, iteration = origin
        deploy = str(self._deploy) if self._deploy else None
        info = ModelInfo(weights_name, digests[0], recipe, iteration, passes, upscaler.engine.name, deploy=deploy)
        for ensemble in self._ensembles:
            yield ModelMethod(
                title + "+" * ensemble,
                upscaler,
                replace(info, ensemble=ensemble),
                paths,
                open_single_pass=open_single_pass,
                cache_key=f"{digests} {info.engine} {passes} {ensemble}",
            )


def name_models(weights: Models) -> dict[str, ModelSource]:
    """Name each model: a single one `model`, and several by their file or function names, or else by their paths.

    Raises:
        ArgumentError: An entry is neither a path nor callable, or two names coincide.
    """
    if isinstance(weights, str) and weights == "none":
        return {}
    sources = list(weights.values()) if isinstance(weights, Mapping) else _make_list(weights)
    for source in sources:
        if not (callable(source) or isinstance(source, str | os.PathLike)):
            message = f"weights must be a name, a path, a function or a torch.nn.Module, not {type(source).__name__}"
            raise ArgumentError(message, parameter="weights", value=source)
    if isinstance(weights, Mapping):
        check_unique_names(list(weights))
        return dict(weights)
    sources = list(dict.fromkeys(sources))
    if len(sources) == 1:
        return {"model": sources[0]}
    stems = [getattr(s, "__name__", type(s).__name__) if callable(s) else Path(s).absolute().stem for s in sources]
    names = [stem if stems.count(stem) == 1 or callable(s) else str(s) for stem, s in zip(stems, sources, strict=True)]
    check_unique_names(names)
    return dict(zip(names, sources, strict=True))


def get_results_name(location: Path) -> str:
    """Return the default name of the method whose results are at `location`, a directory or a pattern."""
    name = location.absolute().name
    return Path(name).stem.strip("*_- ") or name if "*" in name else name


def check_unique_names(names: Sequence[object]) -> None:
    """Raise ArgumentError unless the method names are distinct strings."""
    for name in names:
        if not isinstance(name, str):
            raise ArgumentError(f"a method's name must be a string, not {name!r}", parameter="name", value=name)
        if names.count(name) > 1:
            raise ArgumentError(f"two methods are called {name}: rename one of them", parameter="name", value=name)


def _make_list(value: Any) -> list[Any]:
    if isinstance(value, np.ndarray):
        value = value.tolist()  # a 0-dimensional array is an Iterable that cannot be iterated
    is_single = isinstance(value, str | bytes) or callable(value) or not isinstance(value, Iterable)
    return [value] if is_single else list(value)


def _check_results(results: object) -> dict[str, Path]:
    if not isinstance(results, Mapping | None):
        message = f"results must map each method's name to its directory, as {{'Mine': {results!r}}} does"
        raise ArgumentError(message, parameter="results", value=results)
    return {name: convert_path_argument("results", location) for name, location in (results or {}).items()}


def _open_datasets(
    names: Sequence[StrPath], lr_directory: StrPath | None, progress: ProgressCallback | None
) -> dict[str, ImageDataset]:
    check_callback("progress", progress)
    for name in names:
        convert_path_argument("sets", name)
    if not names:
        raise ArgumentError("there is no dataset to score", "sets", parameter="sets", value=names)
    lr_path = None if lr_directory is None else convert_path_argument("lr_directory", lr_directory)
    if lr_path and len(names) > 1:
        message = f"an LR directory pairs with one dataset, not {len(names)}"
        raise ArgumentError(message, "sets", parameter="lr_directory", value=lr_path)
    by_title = {get_public_name(name) or str(name): name for name in names}
    return {title: resolve_dataset(name, progress, lr_directory=lr_path) for title, name in by_title.items()}


def _list_cells(datasets: Mapping[str, ImageDataset], scales: object, protocol: Protocol) -> list[Cell]:
    values = [] if scales is None else _make_list(scales)
    requested = list(dict.fromkeys(check_integer("scales", value, 2, MAX_SCALE) for value in values))
    if scales is not None and not requested:
        raise ArgumentError("there is no scale to score", "scales", parameter="scales", value=scales)
    cells = []
    for name, dataset in datasets.items():
        if dataset.pairs and not dataset.scales and len(requested) != 1:
            message = f"the LR images of {name} are at HR size, and their paths state no scale: give exactly one"
            raise ArgumentError(message, "scales", parameter="scales", value=scales)
        cells += [Cell(name, s, dataset.list_sources(s)) for s in requested or dataset.scales or protocol.scales]
    return sorted(cells, key=lambda cell: cell.scale)
