"""Loading the training data of each recipe type."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hdcn.data.datasets import open_dataset
from hdcn.data.shard_builder import build_shards
from hdcn.data.shard_format import MANIFEST
from hdcn.data.shard_reader import Shards
from hdcn.data.training_set import TrainingImage, compute_fingerprint, hash_pixels, select_training_images
from hdcn.errors import DatasetError
from hdcn.image_io.y_channel import convert_to_rgb, read_opaque_image, read_y_channel
from hdcn.recipes.loader import get_default_data_directory
from hdcn.recipes.schema import FastRecipe, PhotoRecipe, Recipe, StagedRecipe, TuneRecipe
from hdcn.training.config import TrainingConfig
from hdcn.utils.arrays import Array
from hdcn.utils.dependencies import require_module
from hdcn.utils.progress import ProgressCallback, logger

if TYPE_CHECKING:
    from hdcn.torch_backend.pair_batches import PairDataset

type TrainingData = Shards | list[Array] | PairDataset
type DataRecord = dict[str, Any]  # identifies the data in run.json


@dataclass(frozen=True)
class DataRequest:
    """The arguments of a loader, other than the recipe."""

    config: TrainingConfig
    validation_directory: Path | None  # the user's validation set, whose images are excluded from training
    split_directory: Path  # receives a validation split, if the recipe makes one
    resumed_fingerprint: str | None  # of the data of the run that is being resumed
    progress: ProgressCallback | None


def load_shards(recipe: StagedRecipe, request: DataRequest) -> tuple[Shards, DataRecord]:
    """Open and verify the shards, building those of the user's images if there are none. None are ever replaced."""
    config = request.config
    directory = config.data or get_default_data_directory(recipe)
    if config.images and not (directory / MANIFEST).exists():
        shards = build_shards(
            recipe, config.images, directory, validation=request.validation_directory, progress=request.progress
        )
    else:
        shards = Shards(directory)
        shards.verify(recipe)
        if config.images:
            _check_shard_source(recipe, shards, request)
        elif request.validation_directory:
            _warn_of_leakage(shards, request.validation_directory)
    shards.register_run(config.run)
    return shards, shards.get_run_record()


def load_y_channels(recipe: FastRecipe, request: DataRequest) -> tuple[list[Array], DataRecord]:
    """Return the Y channel of each training image, with shape (height, width)."""
    images = _select_images(recipe, request)
    return [read_y_channel(image.path) for image in images], _make_record(images)


def load_photo_dataset(recipe: PhotoRecipe, request: DataRequest) -> tuple["PairDataset", DataRecord]:
    """Return a dataset of degraded RGB patches."""
    require_module("cv2", "the photo recipe", "opencv-python")
    from hdcn.data.photo.patches import PhotoPatchDataset

    images = _select_images(recipe, request)
    photos = [convert_to_rgb(read_opaque_image(image.path)) for image in images]
    return PhotoPatchDataset(recipe, photos), _make_record(images)


def load_fine_tuning_dataset(recipe: TuneRecipe, request: DataRequest) -> tuple["PairDataset", DataRecord]:
    """Return a dataset of the user's images. Without a validation set, some of them go to `split_directory`."""
    require_module("imagecodecs", "the tune recipe")
    from hdcn.data.fine_tuning import FineTuneDataset, select_fine_tuning_images, split_validation_images

    config = request.config
    images = select_fine_tuning_images(
        recipe, config.images, request.validation_directory, lr_directory=config.lr_directory
    )
    if not request.validation_directory:
        images = split_validation_images(recipe, images, request.split_directory)
    return FineTuneDataset(recipe, images), _make_record(images)


def _select_images(recipe: Recipe, request: DataRequest) -> list[TrainingImage]:
    return select_training_images(
        recipe, request.config.images, request.validation_directory, request.resumed_fingerprint, request.progress
    )


def _make_record(images: list[TrainingImage]) -> DataRecord:
    return {"pictures": len(images), "fingerprint": compute_fingerprint(images)}


def _check_shard_source(recipe: StagedRecipe, shards: Shards, request: DataRequest) -> None:
    directories = request.config.images
    images = select_training_images(recipe, directories, request.validation_directory, shards.source)
    if compute_fingerprint(images) != shards.source:
        message = f"the shards in {shards.directory} were built from other images than those in {directories[0]}"
        raise DatasetError(message, "data", "images", parameter="data", value=shards.directory)


def _warn_of_leakage(shards: Shards, validation_directory: Path) -> None:
    for source in open_dataset(validation_directory).list_sources(2):
        if not source.is_mat and hash_pixels(read_y_channel(source.hr_path)) in shards.digests:
            logger.warning(
                f"the validation image {source.hr_path} is in the shards, which biases its score upward; "
                "to exclude it, build the data again with this validation set"
            )
