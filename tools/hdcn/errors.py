"""Failures that the user can act on. Every one is an `HdcnError`."""


class HdcnError(Exception):
    """Base class. The message is one line that names the cause.

    Attributes:
        see: Names of the Python keyword arguments that could fix it. The command line shows them as options.
        parameter: The argument, recipe field or file property at fault, if there is one.
        value: The rejected value of `parameter`, or the path of the file at fault.
    """

    def __init__(self, message: str, *see: str, parameter: str | None = None, value: object = None) -> None:
        super().__init__(message)
        self.see = see
        self.parameter = parameter
        self.value = value


class ArgumentError(HdcnError):
    """An argument or option has an invalid type or value, or conflicts with another."""


class RecipeError(HdcnError):
    """A recipe is unknown or unreadable, or one of its fields is invalid."""


class DatasetError(HdcnError):
    """Images, results or shards are missing, ambiguous, corrupt or unsuitable."""


class CheckpointError(HdcnError):
    """A run or one of its checkpoints is missing or corrupt, or cannot be resumed as requested."""


class WeightsError(HdcnError):
    """A weights file is missing or corrupt, or describes a network that hdcn cannot run."""


class DivergenceError(HdcnError):
    """The loss or the weights became NaN or infinite."""


class EngineError(HdcnError):
    """Caffe, PyTorch or another engine failed, or cannot use the device."""


class MissingDependencyError(HdcnError):
    """An optional library is not installed or cannot be imported. `value` is its module name."""


class ImageDecodeError(HdcnError):
    """An image file is corrupt, unsupported or over a size limit."""


class ImageEncodeError(HdcnError):
    """The output format cannot store the image."""


class OutputError(HdcnError):
    """An output path cannot be written."""


class OutputExistsError(OutputError):
    """An output path holds something that hdcn may not replace."""
