"""Loading weights from a pretrained model's name, a file or a run directory."""

from dataclasses import dataclass
from pathlib import Path

from hdcn.errors import ArgumentError, CheckpointError, WeightsError
from hdcn.models.architecture import Architecture
from hdcn.models.formats import read_weights
from hdcn.models.provenance import Provenance
from hdcn.models.weights import Weights, infer_architecture
from hdcn.utils.arguments import convert_path_argument
from hdcn.utils.files import open_versioned_json
from hdcn.utils.paths import StrPath
from hdcn.utils.progress import logger

PRETRAINED = {path.stem: path for path in sorted(Path(__file__).with_name("pretrained").glob("*.caffemodel"))}


@dataclass(frozen=True)
class LoadedWeights:
    """Weights, with the file that they were read from."""

    weights: Weights
    path: Path
    provenance: Provenance

    @property
    def architecture(self) -> Architecture:
        """The architecture that the weights belong to."""
        return infer_architecture(self.weights)

    @property
    def name(self) -> str:
        """The argument of `load_weights` that loads them again."""
        return self.path.stem if self.path in PRETRAINED.values() else str(self.path)


def load_weights(source: StrPath | None) -> LoadedWeights:
    """Load a pretrained model (None is "hdcn"), a weights file, or a run directory's checkpoint.

    Raises:
        ArgumentError, WeightsError: As `resolve_weights_path`.
        WeightsError: The file is corrupt, or describes a network that hdcn cannot run.
        CheckpointError: The directory is not a run, or has no readable checkpoint.
    """
    path = resolve_weights_path(source)
    return _load_run_checkpoint(path) if path.is_dir() else _load_file(path)


def resolve_weights_path(source: StrPath | None) -> Path:
    """Return the file or directory that `source` names. Only a bare string names a pretrained model, not "./photo".

    Raises:
        ArgumentError: `source` is not a path, or names both a pretrained model and weights in the working directory.
        WeightsError: The path does not exist.
    """
    if source is None:
        return PRETRAINED["hdcn"]
    if isinstance(source, str) and source in PRETRAINED:
        if Path(source).is_file() or Path(source, "run.json").exists():
            message = f"{source} is both a pretrained model and a path in this directory: write ./{source} for the path"
            raise ArgumentError(message, parameter="weights", value=source)
        return PRETRAINED[source]
    path = convert_path_argument("weights", source)
    if not path.exists():
        message = f"there are no weights at {path}; the pretrained models are {', '.join(PRETRAINED)}"
        raise WeightsError(message, parameter="weights", value=path)
    return path


def _load_file(path: Path) -> LoadedWeights:
    weights, provenance = read_weights(path)
    return LoadedWeights(weights, path, provenance)


def _load_run_checkpoint(run_directory: Path) -> LoadedWeights:
    """Load the checkpoint that run.json names (the best one of a fine-tuning run), or else the latest readable one."""
    if not (run_directory / "run.json").exists():
        raise CheckpointError(f"{run_directory} is not a run: it has no run.json", value=run_directory)
    with open_versioned_json(run_directory / "run.json", 1, CheckpointError) as record:
        preferred_iteration = str(record.get("weights"))
    paths = {path.stem.removeprefix("iter_"): path for path in run_directory.glob("snapshots/iter_*.caffemodel")}
    iterations = [iteration for iteration in paths if iteration.isdecimal()]
    iterations.sort(key=lambda iteration: (iteration == preferred_iteration, int(iteration)), reverse=True)
    for iteration in iterations:
        try:
            return _load_file(paths[iteration])
        except WeightsError as error:
            logger.warning(f"skipping the checkpoint of iteration {iteration}: {error}")
    raise CheckpointError(f"the run in {run_directory} has no checkpoint yet", value=run_directory)
