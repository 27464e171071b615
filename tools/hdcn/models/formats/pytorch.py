"""PyTorch's .pth and .safetensors files.

The readers raise WeightsError for a corrupt file, and UnsupportedNetworkError for anything but a stack of convolutions.
"""

import importlib
import io
import pickle
import warnings
import zipfile
from collections import OrderedDict
from pathlib import Path
from typing import Any

from hdcn.errors import MissingDependencyError, WeightsError
from hdcn.models.formats.state_dict import from_state_dict, to_state_dict
from hdcn.models.provenance import UNKNOWN_PROVENANCE, Provenance
from hdcn.models.weights import UnsupportedNetworkError, Weights
from hdcn.utils.arrays import Array
from hdcn.utils.dependencies import require_module

_PROVENANCE_KEY = "origin"
_SAFETENSORS_DTYPES = ("F16", "F32", "F64")
_MIN_TORCH_VERSION = (2, 6)  # before it, a file could run code despite weights_only (CVE-2025-32434)


def encode_safetensors(weights: Weights, provenance: Provenance) -> bytes:
    """Return the state dict as a .safetensors file."""
    from safetensors.numpy import save

    return save(to_state_dict(weights), {_PROVENANCE_KEY: provenance.encode()})


def read_safetensors(path: Path) -> tuple[Weights, Provenance]:
    """Read a state dict in float16, float32 or float64, without PyTorch."""
    from safetensors import SafetensorError, safe_open

    arrays = {}
    try:
        with safe_open(path, "numpy") as file:
            for name in file.keys():  # noqa: SIM118 (it is not iterable)
                dtype = file.get_slice(name).get_dtype()
                if dtype not in _SAFETENSORS_DTYPES:
                    reason = f"{name!r} has dtype {dtype} instead of {', '.join(_SAFETENSORS_DTYPES)}"
                    raise UnsupportedNetworkError(reason, name)
                arrays[name] = file.get_tensor(name)
            provenance = Provenance.decode((file.metadata() or {}).get(_PROVENANCE_KEY, ""))
    except SafetensorError as error:
        raise WeightsError(f"{path} is truncated, or is not a safetensors file ({error})", value=path) from error
    return from_state_dict(arrays, ordered=False), provenance


def encode_pth(weights: Weights, provenance: Provenance) -> bytes:
    """Return a bare state dict. The provenance is in its `_metadata`, so that it adds no key."""
    torch = _import_torch()
    state_dict: Any = OrderedDict((name, torch.tensor(array)) for name, array in to_state_dict(weights).items())
    state_dict._metadata = {"": {_PROVENANCE_KEY: provenance.encode()}}
    buffer = io.BytesIO()
    torch.save(state_dict, buffer)
    return buffer.getvalue()


def read_pth(path: Path) -> tuple[Weights, Provenance]:
    """Read a state dict, bare or inside a checkpoint, without running code from the file.

    Quantized tensors are dequantized. Raises MissingDependencyError unless PyTorch 2.6 or later is installed.
    """
    state_dict = _find_state_dict(_load_tensors(path))
    arrays = {str(name): _convert_tensor(str(name), tensor) for name, tensor in state_dict.items()}
    try:
        provenance = Provenance.decode(state_dict._metadata[""][_PROVENANCE_KEY])
    except (AttributeError, LookupError, TypeError):
        provenance = UNKNOWN_PROVENANCE
    return from_state_dict(arrays, ordered=True), provenance


def _load_tensors(path: Path) -> Any:
    torch = _import_torch()
    if torch.torch_version.TorchVersion(torch.__version__) < _MIN_TORCH_VERSION:
        message = f"reading a .pth file safely needs PyTorch 2.6 or later, not {torch.__version__}: upgrade torch"
        raise MissingDependencyError(message, value="torch")
    try:
        with warnings.catch_warnings(action="ignore"):  # PyTorch warns about its own deprecated tensor types
            return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        is_zip = zipfile.is_zipfile(path)
        reason = "has objects other than tensors" if is_zip else "is not in the zip format of PyTorch 1.6 and later"
        message = (
            f"{path} {reason}, so loading it could run code. If you trust it, "
            "load it in its own project and write torch.save(model.state_dict(), 'weights.pth')"
        )
        raise WeightsError(message, value=path) from error
    except Exception as error:  # PyTorch raises many types for a corrupt file
        raise WeightsError(f"{path} is truncated, or is not a PyTorch file", value=path) from error


def _find_state_dict(content: Any) -> Any:
    """Return `content`, or its one entry that has convolution weights. Entries such as metrics have none."""
    if _has_convolution_weight(content):
        return content
    entries = content.items() if isinstance(content, dict) else []
    keys = [key for key, value in entries if _has_convolution_weight(value)]
    if "params_ema" in keys:  # the weights that BasicSR evaluates
        return content["params_ema"]
    if len(keys) != 1:
        raise UnsupportedNetworkError(f"it has {len(keys)} state dicts with convolutions instead of 1: {keys}")
    return content[keys[0]]


def _has_convolution_weight(value: object) -> bool:
    if not isinstance(value, dict):
        return False
    return any("weight" in str(name) and getattr(tensor, "ndim", None) == 4 for name, tensor in value.items())


def _convert_tensor(name: str, tensor: Any) -> Array:
    if not isinstance(tensor, _import_torch().Tensor):
        raise UnsupportedNetworkError(f"{name!r} is a {type(tensor).__name__}, not a tensor", name)
    if not (tensor.is_floating_point() or tensor.is_quantized):
        raise UnsupportedNetworkError(f"{name!r} has dtype {tensor.dtype}, which is not floating-point", name)
    try:
        dense = tensor.dequantize() if tensor.is_quantized else tensor.detach().to_dense()
        return dense.float().numpy(force=True)
    except (RuntimeError, TypeError) as error:  # meta, nested and packed tensors
        raise UnsupportedNetworkError(f"{name!r} cannot be converted to a dense float32 tensor", name) from error


def _import_torch() -> Any:
    require_module("torch", "a .pth file, unlike a .safetensors file,")
    return importlib.import_module("torch")
