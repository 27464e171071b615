"""The paper's staged solver, as prototxt.

Gradual learning has three stages. Each has its own train net, which adds a part of the patches, and resumes from the
solverstate of the stage before. All stages state the whole learning rate schedule, because a resumed solver takes its
count of decays from the solverstate and never recomputes it.
"""

from hdcn.caffe_backend.text_format import EnumValue, format_line
from hdcn.recipes.schedule import get_stage_end, list_decay_milestones
from hdcn.recipes.schema import STAGES, StagedRecipe

SNAPSHOT_PREFIX = "hdcn"
TEST_NET = "test.prototxt"

_SOLVER_TYPES = {"sgd": "SGD", "adam": "Adam"}
_SEED_MODULUS = 2**32 - 5  # Caffe keeps only 32 bits; a prime keeps the seeds of different trials distinct


def generate_solver_prototxt(
    recipe: StagedRecipe, net_file: str, stage: int | None, snapshot_prefix: str = SNAPSHOT_PREFIX
) -> str:
    """Return the solver of `stage` (1 to 3). With None it spans all stages, and leaves snapshots to the worker."""
    epoch_length = recipe.iterations_per_epoch
    last_stage = stage or STAGES[-1]
    max_iter = get_stage_end(recipe, last_stage)
    lines = [
        format_line("net", net_file),
        format_line("type", _SOLVER_TYPES[recipe.solver]),
        format_line("base_lr", recipe.learning_rate),
        *_generate_decay_lines(recipe),
        format_line("momentum", recipe.momentum),
        format_line("weight_decay", recipe.weight_decay),
        format_line("clip_gradients", recipe.clip_gradients, "L2 norm of all gradients, before weight decay is added"),
        format_line(
            "max_iter",
            max_iter,
            f"end of stage {last_stage}: {max_iter // epoch_length} epochs of {epoch_length} iterations",
        ),
        format_line("random_seed", recipe.training_seed % _SEED_MODULUS),
        format_line("display", min(epoch_length, 100)),
        format_line("snapshot_prefix", snapshot_prefix),
    ]
    if stage:
        lines.append(format_line("snapshot", epoch_length, "every epoch"))
    gpu_comment = "`caffe train --gpu 0` overrides this" if stage else "pycaffe ignores this; hdcn selects the device"
    lines.append(format_line("solver_mode", EnumValue("CPU"), gpu_comment))
    return "".join(lines)


def generate_test_settings(recipe: StagedRecipe, image_count: int) -> str:
    """Return the solver's lines that run the test net on `image_count` images, or a comment if there are none."""
    if not image_count:
        return f"# To validate with {TEST_NET}, give `hdcn prototxt` the shards with --data.\n"
    return (
        format_line("test_net", TEST_NET)
        + format_line("test_iter", image_count, "the number of validation images")
        + format_line("test_interval", recipe.iterations_per_epoch, "every epoch")
    )


def _generate_decay_lines(recipe: StagedRecipe) -> list[str]:
    milestones = list_decay_milestones(recipe)
    if not milestones:
        return [format_line("lr_policy", "fixed")]
    epochs = ", ".join(str(milestone // recipe.iterations_per_epoch) for milestone in milestones)
    return [
        format_line("lr_policy", "multistep"),
        format_line("gamma", recipe.decay_factor),
        format_line("stepvalue", milestones, f"after {epochs} epochs"),
    ]
