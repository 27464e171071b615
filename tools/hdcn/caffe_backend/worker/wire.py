"""Messages between hdcn and its Caffe process: a line of JSON, then float32 arrays. Both sides run this file."""

import json
from typing import IO, Any, Sequence

import numpy as np


def send_message(pipe: IO[bytes], value: Any, arrays: Sequence[Any] = ()) -> None:
    """Write the JSON `value` and `arrays`, converted to float32."""
    pipe.write(json.dumps([value, [array.shape for array in arrays]]).encode() + b"\n")
    for array in arrays:
        pipe.write(np.ascontiguousarray(array, np.float32).tobytes())
    pipe.flush()


def receive_message(pipe: IO[bytes]) -> "tuple[Any, list[Any]]":
    """Read a value and its read-only arrays. Raises EOFError if the other process has ended."""
    try:
        value, shapes = json.loads(pipe.readline().decode())
        return value, [np.frombuffer(pipe.read(4 * int(np.prod(shape))), np.float32).reshape(shape) for shape in shapes]
    except ValueError as error:
        raise EOFError from error
