"""Building and deleting shards, without replacing those that an unfinished run needs."""

from collections.abc import Sequence
from pathlib import Path

from hdcn.data.download import resolve_dataset_directory
from hdcn.data.shard_builder import build_shards
from hdcn.data.shard_directory import ShardDirectory, open_complete_shards
from hdcn.data.shard_reader import Shards
from hdcn.errors import ArgumentError, HdcnError
from hdcn.recipes.loader import get_default_data_directory
from hdcn.recipes.schema import Recipe
from hdcn.utils.files import lock_directory
from hdcn.utils.paths import get_work_directory
from hdcn.utils.progress import ProgressCallback, logger


def prepare_data(
    recipe: Recipe,
    images: Sequence[Path] = (),
    output_directory: Path | None = None,
    *,
    validation: str | None = None,
    overwrite: bool = False,
    progress: ProgressCallback | None = None,
) -> Shards | None:
    """Download the recipe's training images unless `images` are given, and return its shards if it uses any.

    Raises ArgumentError for an `output_directory` with a recipe that has no shards.
    """
    if output_directory and not recipe.stage_ends:
        message = f"the {recipe.name} recipe has no shards to write in {output_directory}"
        raise ArgumentError(message, "out", parameter="out", value=output_directory)
    validation_directory = resolve_dataset_directory(validation, progress) if validation else None
    if recipe.stage_ends:
        return build_shards(
            recipe.require_stages(),
            images,
            output_directory or get_default_data_directory(recipe),
            validation=validation_directory,
            needed_by=find_unfinished_run,
            overwrite=overwrite,
            progress=progress,
        )
    if not images:
        for name in recipe.training_datasets:
            resolve_dataset_directory(name, progress)
    logger.info(f"the {recipe.name} recipe samples its patches during training, and needs no shards")
    return None


def delete_shards(directories: Sequence[Path] = (), *, force: bool = False) -> None:
    """Delete the shards in `directories` (default: all in work/data). Those of an unfinished run need `force`."""
    for directory in directories or sorted(path for path in get_work_directory().glob("data/*") if path.is_dir()):
        if not directory.is_dir():
            raise ArgumentError(f"{directory} is not a directory", parameter="directories", value=directory)
        shards = open_complete_shards(directory, overwrite=True)  # None for an unreadable manifest, so its files stay
        files = ShardDirectory(directory, shards)
        if not files.list_owned_files():
            logger.info(f"{directory} has no shards that hdcn built")
            continue
        run_directory = find_unfinished_run(shards) if shards and not force else None
        if run_directory:
            logger.warning(f"kept the shards in {directory}, which the unfinished run in {run_directory} needs")
            continue
        with lock_directory(directory):
            files.clear()
        logger.info(f"deleted the shards in {directory}")


def find_unfinished_run(shards: Shards) -> Path | None:
    """Return an unfinished run on `shards`, among those registered with them and those under work/, or None."""
    from hdcn.training.run_directory import RunDirectory  # slow to import, and a first build does not need it

    work_runs = [path.parent for path in sorted(get_work_directory().glob("*/*/run.json"))]
    for directory in shards.list_registered_runs() + work_runs:
        try:
            run = RunDirectory(directory)
        except HdcnError:
            continue
        if run.data.get("fingerprint") == shards.fingerprint and not run.has_ended():
            return directory
    return None
