"""Selects the patches of each batch in the three stages of gradual learning."""

from collections.abc import Sequence

import numpy as np

from hdcn.recipes.schedule import get_stage, get_stage_end
from hdcn.recipes.schema import STAGES, StagedRecipe
from hdcn.utils.arrays import Array


def count_patches_per_part(recipe: StagedRecipe, part_sizes: Sequence[float], stage: int) -> list[int]:
    """Return how many patches a batch of `stage` takes from each part in use: proportionally, and at least one."""
    active_sizes = np.array([size if part < stage or not recipe.gradual else 0 for part, size in enumerate(part_sizes)])
    exact_counts = active_sizes / active_sizes.sum() * recipe.batch_size
    counts = (active_sizes > 0).astype(int)
    for _ in range(recipe.batch_size - counts.sum()):
        counts[np.argmax(exact_counts - counts)] += 1
    return counts.tolist()


class StagedBatchSampler:
    """Samples each part without replacement, and reshuffles it when it is exhausted.

    The order depends only on the seed and the iteration, so it survives a resume and a change of engine.
    """

    def __init__(self, recipe: StagedRecipe, part_sizes: Sequence[int]) -> None:
        self._recipe = recipe
        self._part_sizes = part_sizes
        self._counts_by_stage = {stage: count_patches_per_part(recipe, part_sizes, stage) for stage in STAGES}
        self._permutations: dict[int, tuple[int, Array]] = {}  # by part: the epoch index and its patch indices

    def get_indices(self, iteration: int) -> Array:
        """Return the patch indices of the batch of `iteration`, counting through Part 1, Part 2 and the remainder."""
        chunks = []
        for part, count in enumerate(self._counts_by_stage[get_stage(self._recipe, iteration)]):
            position = self._count_sampled_patches(part, iteration)
            end = position + count
            while position < end:
                epoch_index, offset = divmod(position, self._part_sizes[part])
                chunks.append(self._get_permutation(part, epoch_index)[offset : offset + end - position])
                position += len(chunks[-1])
        return np.concatenate(chunks)

    def _count_sampled_patches(self, part: int, iteration: int) -> int:
        total = 0
        for stage, counts in self._counts_by_stage.items():
            start = get_stage_end(self._recipe, stage - 1)
            end = min(iteration, get_stage_end(self._recipe, stage))
            total += max(0, end - start) * counts[part]
        return total

    def _get_permutation(self, part: int, epoch_index: int) -> Array:
        if part not in self._permutations or self._permutations[part][0] != epoch_index:
            rng = np.random.default_rng([self._recipe.training_seed, 3, part, epoch_index])
            indices = rng.permutation(self._part_sizes[part]) + sum(self._part_sizes[:part])
            self._permutations[part] = epoch_index, indices
        return self._permutations[part][1]
