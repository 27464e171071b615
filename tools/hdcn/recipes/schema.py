"""The fields of each recipe type, with their meanings and valid values. The values are in the TOML files."""

import math
from collections.abc import Mapping
from dataclasses import Field, asdict, dataclass, field, fields, replace
from typing import Any, ClassVar

from hdcn.errors import RecipeError
from hdcn.models.architecture import HDCN, PHOTO, Architecture
from hdcn.models.initialization import initialize_weights
from hdcn.models.losses import LOSSES
from hdcn.models.weights import Weights

STAGES = (1, 2, 3)

_PHOTO_ONLY_LOSS = "patch_rms"


def _define(
    meaning: str,
    limits: tuple[float, float] | None = None,
    *,
    choices: tuple[str, ...] = (),
    affects_shards: bool = False,
    affects_weights: bool = True,
) -> Any:
    """Define a field. `limits` are inclusive. A field without `affects_weights` may change when a run resumes."""
    metadata = {"meaning": meaning, "limits": limits, "choices": choices, "affects_shards": affects_shards}
    return field(compare=affects_weights, metadata=metadata)


@dataclass(frozen=True)
class Recipe:
    """The fields of every recipe. Construction raises RecipeError for an invalid value."""

    base: ClassVar[str]  # the built-in recipe that identifies this type in stored files
    engines: ClassVar[tuple[str, ...]]  # the first is the default
    precision: ClassVar[str] = "fp32"  # the default
    training_datasets: ClassVar[tuple[str, ...]] = ("T91", "BSD200")
    validation_dataset: ClassVar[str | None] = "Val20"  # None splits it from the training images
    keeps_test_images: ClassVar[bool] = False  # whether duplicates of test images stay in the training set
    supports_16_bits: ClassVar[bool] = False

    name: str = _define("name of the default run directory, work/runs/NAME")
    seed: int = _define("seed of the augmentation, initialization and batch order", (0, 2**31 - 1), affects_shards=True)
    trial: int = _define("second seed, of the initialization and batch order only", (0, 10**6))
    depth: int = _define("number of 3x3 convolutional layers", (3, 100))
    width: int = _define("number of channels in each hidden layer", (2, 256))
    start: str = _define("weight initialization: He's, or near-identity hidden layers", choices=("he", "identity"))
    loss: str = _define("loss function", choices=tuple(name for name in LOSSES if name != _PHOTO_ONLY_LOSS))
    xi: float = _define("epsilon of the Charbonnier loss, sqrt(error^2 + xi^2), for pixels in [0, 1]", (1e-9, 1))
    batch_size: int = _define("number of patches in a mini-batch", (3, 4096))
    patch_size: int = _define("width and height of an HR patch, in pixels", (8, 256), affects_shards=True)
    learning_rate: float = _define("learning rate before any decay", (1e-12, 1e6))
    validate_every: int = _define(
        "iterations between validations; 0 means every epoch, or as `validations` says",
        (0, 10**9),
        affects_weights=False,
    )
    stuck_after: int = _define(
        "iterations after which a model that is no better than the baseline gets a warning",
        (1, 10**9),
        affects_weights=False,
    )

    def __post_init__(self) -> None:
        for spec in fields(self):
            object.__setattr__(self, spec.name, _validate_field(spec, getattr(self, spec.name)))
        if not (self.name.isascii() and self.name.replace("-", "_").isidentifier()):
            raise _make_field_error("name", self.name, "start with a letter and have only letters, digits, - and _")

    @property
    def architecture(self) -> Architecture:
        """The network that the recipe trains."""
        return replace(HDCN, hidden=(self.width,) * (self.depth - 1))

    @property
    def pixels_per_iteration(self) -> int:
        """The number of HR pixels in a mini-batch."""
        return self.batch_size * self.patch_size**2

    @property
    def training_seed(self) -> int:
        """The seed of the initialization and the batch order."""
        return self.seed + (self.trial << 31)

    @property
    def protocol(self) -> str:
        """The name of the evaluation protocol for validation."""
        return "paper" if self.architecture.channels == 1 else "everyday"

    @property
    def baseline(self) -> str:
        """The name of that protocol's interpolation baseline."""
        return "bicubic" if self.protocol == "paper" else "Lanczos"

    @property
    def stage_ends(self) -> list[int]:
        """The iteration count at the end of each stage; empty for a recipe without stages."""
        return []

    def require_stages(self) -> "StagedRecipe":
        """Return this recipe if it has stages, and so shards and a Caffe solver. Raises RecipeError otherwise."""
        if not isinstance(self, StagedRecipe):
            message = f"the {self.name} recipe has no stages, and Caffe has no solver for it"
            raise RecipeError(message, "recipe", "weights", parameter="recipe", value=self.name)
        return self

    def make_initial_weights(self) -> Weights:
        """Return the seeded random initialization."""
        return initialize_weights(self.architecture, self.start, self.training_seed)

    def as_dict(self) -> dict[str, Any]:
        """Return `base` and all fields, as `loader.from_dict` reads them."""
        return {"base": self.base, **asdict(self)}

    def get_binding_fields(self) -> dict[str, Any]:
        """Return `base` and the fields that cannot change when a run resumes."""
        return {"base": self.base} | {spec.name: getattr(self, spec.name) for spec in fields(self) if spec.compare}

    def get_data_fields(self) -> dict[str, Any]:
        """Return the fields that determine the content of the shards."""
        return {spec.name: getattr(self, spec.name) for spec in fields(self) if spec.metadata["affects_shards"]}


@dataclass(frozen=True)
class StagedRecipe(Recipe):
    """The paper's method: gradual learning in three stages from shards, with one of Caffe's solvers."""

    base = "paper"
    engines = ("caffe", "torch")
    keeps_test_images = True  # as published methods do: Set5's "woman" is in BSD200

    variants: int = _define(
        "augmented versions of each T91 or user image, counting the original", (1, 1000), affects_shards=True
    )
    bsd_variants: int = _define("the same for each augmented BSD200 image", (1, 1000), affects_shards=True)
    bsd_augmented: int = _define("number of BSD200 images that are augmented", (0, 200), affects_shards=True)
    min_reduction: float = _define("smallest downscaling factor in augmentation", (0.1, 1), affects_shards=True)
    stride: int = _define("pixels between neighboring patches", (1, 1000), affects_shards=True)
    drop_delta_r: float = _define(
        "patches with a lower delta_r (relative ALGD of the residual) are dropped", (0, 100), affects_shards=True
    )
    part1_delta_o: float = _define(
        "minimum delta_o (relative ALGD of the HR patch) in Part 1", (0, 100), affects_shards=True
    )
    part1_delta_r: float = _define("minimum delta_r in Part 1", (0, 100), affects_shards=True)
    part2_delta_o: float = _define("minimum delta_o in Part 2", (0, 100), affects_shards=True)

    gradual: bool = _define("add one part in each stage; false trains on all three parts from the start")
    iterations_per_epoch: int = _define("iterations in an epoch, the unit of the schedule", (1, 10**6))
    stage1_end: int = _define("epoch count at the end of stage 1", (1, 1000))
    stage2_end: int = _define("epoch count at the end of stage 2", (1, 1000))
    stage3_end: int = _define("epoch count at the end of stage 3, and of training", (1, 1000))
    decay_every_epochs: int = _define("epochs between decays of the learning rate", (1, 1000))
    decay_factor: float = _define("multiplier of the learning rate at each decay", (1e-3, 1))
    min_learning_rate: float = _define("a decay that would go below this learning rate is skipped", (0, 1e6))
    solver: str = _define("Caffe's solver type", choices=("sgd", "adam"))
    momentum: float = _define("momentum of SGD, or beta1 of Adam", (0, 0.9999))
    weight_decay: float = _define("L2 regularization coefficient, applied after gradient clipping", (0, 1))
    clip_gradients: float = _define("maximum L2 norm of all gradients together", (1e-9, 1e30))
    bias_lr_mult: float = _define("multiplier of the learning rate for biases", (0, 1000))
    last_layer_lr_mult: float = _define("multiplier of the learning rate for the last layer", (0, 1000))

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.stage1_end >= self.stage2_end:
            raise _make_field_error("stage1_end", self.stage1_end, f"be below stage2_end={self.stage2_end}")
        if self.stage2_end >= self.stage3_end:
            raise _make_field_error("stage2_end", self.stage2_end, f"be below stage3_end={self.stage3_end}")
        if self.min_learning_rate > self.learning_rate:
            requirement = f"not exceed learning_rate={self.learning_rate}"
            raise _make_field_error("min_learning_rate", self.min_learning_rate, requirement)

    @property
    def moment_count(self) -> int:
        """The number of optimizer state arrays for each parameter."""
        return 2 if self.solver == "adam" else 1

    @property
    def stage_ends(self) -> list[int]:
        """The iteration count at the end of each stage."""
        return [epoch * self.iterations_per_epoch for epoch in (self.stage1_end, self.stage2_end, self.stage3_end)]


@dataclass(frozen=True)
class OnlineRecipe(Recipe):
    """Training with SOAP on patches that are sampled online. This is not the paper's method."""

    engines = ("torch",)  # Caffe has no SOAP
    precision = "auto"

    budget_megapixels: float = _define("length of training, in millions of HR pixels", (1e-3, 1e7))
    budget_minutes: float = _define("length of training in minutes; 0 uses budget_megapixels", (0, 1e6))
    validations: int = _define(
        "number of validations in the run, unless validate_every is set", (1, 10**6), affects_weights=False
    )
    warmup: int = _define("iterations of linear learning rate warmup", (1, 10**6))
    hold: float = _define("fraction of the budget before the learning rate decays linearly to 0", (0, 0.99))
    adam_learning_rate: float = _define("learning rate of Adam, for the first and last layers and biases", (0, 1e6))
    beta1: float = _define("decay rate of the first moment in SOAP and Adam", (0, 0.9999))
    beta2: float = _define("decay rate of the second moment in SOAP and Adam", (0, 0.9999))
    refresh_every: int = _define("iterations between updates of SOAP's eigenbases", (1, 10**6))
    weight_decay: float = _define("decoupled weight decay of the layers that SOAP trains", (0, 1))

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.patch_size % self.architecture.upscale_factor:
            raise _make_field_error("patch_size", self.patch_size, "be even for the photo model")

    @property
    def iterations(self) -> int:
        """`budget_megapixels` as an iteration count."""
        return math.ceil(self.budget_megapixels * 1e6 / self.pixels_per_iteration)


@dataclass(frozen=True)
class FastRecipe(OnlineRecipe):
    """The paper's network and degradation."""

    base = "fast"
    supports_16_bits = True

    reductions: int = _define("number of scales of each image, evenly spaced from 1 to 0.5", (1, 20))
    full_delta_r: float = _define("cap on delta_r as the sampling weight of a patch", (1e-3, 100))
    rounded_share: float = _define("fraction of patches whose LR image is quantized to its bit depth", (0, 1))
    cascade_share: float = _define("fraction of patches whose LR image is the model's own output", (0, 1))
    flat_share: float = _define("fraction of patches that are constant", (0, 1))


@dataclass(frozen=True)
class PhotoRecipe(OnlineRecipe):
    """The RGB photo model, with the degradations of real images."""

    base = "photo"
    training_datasets = ("CID209", "GB31")
    validation_dataset = "Val12"

    loss: str = _define("loss function", choices=tuple(LOSSES))
    pages: int = _define("number of synthetic images of text and graphics", (1, 10**5))
    page_share: float = _define("fraction of patches from those synthetic images", (0, 1))
    pixel_art_share: float = _define("fraction of patches that are synthetic pixel art", (0, 1))
    flat_share: float = _define("fraction of patches that are one color or a gradient", (0, 1))
    least_zoom: float = _define("smallest factor by which a photograph is resized before cropping", (0.25, 1))
    most_zoom: float = _define("largest factor by which a photograph is resized before cropping", (1, 4))
    recoloured_share: float = _define("probability of color augmentation for a photograph", (0, 1))
    grain_share: float = _define("probability of added grain for a photograph", (0, 1))
    crisp_share: float = _define("probability that a photograph is sharpened, as by a camera", (0, 1))
    soft_colour_share: float = _define("probability that a photograph's chroma is blurred", (0, 1))
    grey_share: float = _define("probability of conversion to grayscale", (0, 1))
    one_bit_share: float = _define("fraction of patches that are text with a 1-bit LR image", (0, 1))
    aliased_share: float = _define("probability of downscaling without anti-aliasing", (0, 1))
    sharpened_share: float = _define("probability that the LR image is sharpened", (0, 1))
    jpeg_share: float = _define("probability of JPEG compression of the LR image", (0, 1))
    webp_share: float = _define("probability of WebP compression of the LR image", (0, 1))
    least_quality: int = _define("lowest JPEG or WebP quality", (1, 87))

    @property
    def architecture(self) -> Architecture:
        """The network that the recipe trains."""
        return replace(PHOTO, hidden=(self.width,) * (self.depth - 1))


@dataclass(frozen=True)
class TuneRecipe(OnlineRecipe):
    """Fine-tuning of either model on the user's HR images or LR-HR pairs."""

    base = "tune"
    precision = "fp32"  # bf16 is too coarse for low-contrast images, such as 12 bits in a 16-bit file
    training_datasets = ()
    validation_dataset = None
    supports_16_bits = True

    colour: bool = _define("train the RGB photo model instead of the paper's; follows the initial weights")

    @property
    def architecture(self) -> Architecture:
        """The network that the recipe trains."""
        return replace(PHOTO if self.colour else HDCN, hidden=(self.width,) * (self.depth - 1))


RECIPE_TYPES: dict[str, type[Recipe]] = {cls.base: cls for cls in (StagedRecipe, FastRecipe, PhotoRecipe, TuneRecipe)}


def list_differences(stored: Mapping[str, Any], requested: Mapping[str, Any]) -> list[str]:
    """Return the keys whose values differ."""
    return [key for key in {**stored, **requested} if stored.get(key) != requested.get(key)]


def describe_differences(stored: Mapping[str, Any], requested: Mapping[str, Any]) -> str:
    """Name each field that differs, with both values, or only the recipes if their types differ. Empty if none does."""
    if stored.get("base") != requested.get("base"):
        return f"recipe was {stored.get('name')!r}, is now {requested.get('name')!r}"
    keys = list_differences(stored, requested)
    return ", ".join(f"{key} was {stored.get(key)!r}, is now {requested.get(key)!r}" for key in keys)


def _validate_field(spec: Field[Any], value: Any) -> Any:
    """Return `value`, as a float if it is an integer for a float field."""
    if spec.type is float and type(value) is int and abs(value) < 2**53:
        value = float(value)
    if type(value) is not spec.type:
        raise _make_field_error(spec.name, value, f"be of type {get_type_name(spec)}")
    limits = spec.metadata["limits"]
    if limits and not limits[0] <= value <= limits[1]:
        raise _make_field_error(spec.name, value, f"be from {limits[0]} to {limits[1]}")
    choices = spec.metadata["choices"]
    if choices and value not in choices:
        raise _make_field_error(spec.name, value, f"be one of {', '.join(choices)}")
    return value


def get_type_name(spec: Field[Any]) -> str:
    """Return the name of a field's type, such as "int"."""
    assert isinstance(spec.type, type)
    return spec.type.__name__


def _make_field_error(name: str, value: object, requirement: str) -> RecipeError:
    return RecipeError(f"recipe field {name} must {requirement}, not {value!r}", parameter=name, value=value)
