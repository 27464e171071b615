"""TensorBoard event files, written without tensorboardX, whose import loads PyTorch and takes seconds."""

import struct
import time
from pathlib import Path

from hdcn.models.formats.protobuf_schema import build_message_classes
from hdcn.training.log import LogRow
from hdcn.utils.files import make_directory

# The fields of TensorBoard's event.proto and summary.proto that we use.
_SCHEMA = {
    "Value": "tag 1 string, simple_value 2 float",
    "Summary": "value* 1 Value",
    "SessionLog": "status 1 int32",
    "Event": "wall_time 1 double, step 2 int64, file_version 3 string, summary 5 Summary, session_log 7 SessionLog",
}
_MESSAGES = build_message_classes(_SCHEMA)
_SESSION_START = 1
_TAGS = {
    "loss": "train/loss",
    "rate": "train/learning_rate",
    "weight_norm": "train/weight_norm",
    "gradient_norm": "train/gradient_norm",
    "psnr": "validation/psnr",
    "bicubic": "validation/baseline_psnr",
}
_CRC32C_POLYNOMIAL = 0x82F63B78  # bit-reversed
_CRC_MASK_OFFSET = 0xA282EAD8


class TensorBoardWriter:
    """Writes log rows to a new event file in `directory`. A full disk raises OSError.

    TensorBoard discards older events from `first_step` on, which a crash may have left.
    """

    def __init__(self, directory: Path, first_step: int) -> None:
        make_directory(directory)
        self._path = directory / f"events.out.tfevents.{time.time_ns()}.hdcn"
        self._write_event(file_version="brain.Event:2")
        self._write_event(step=first_step, session_log={"status": _SESSION_START})

    def write_row(self, row: LogRow) -> None:
        """Write one scalar for each value of `row`."""
        values = {tag: getattr(row, name) for name, tag in _TAGS.items()}
        scalars = [{"tag": tag, "simple_value": value} for tag, value in values.items() if value is not None]
        self._write_event(step=row.iteration, summary={"value": scalars})

    def _write_event(self, **fields: object) -> None:
        """Append one TFRecord: the length and the event, each followed by its checksum."""
        event = _MESSAGES["Event"](wall_time=time.time(), **fields).SerializeToString()
        length = struct.pack("<Q", len(event))
        with self._path.open("ab") as file:
            file.write(length + _compute_masked_crc32c(length) + event + _compute_masked_crc32c(event))


def _compute_masked_crc32c(data: bytes) -> bytes:
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = (crc >> 1) ^ (_CRC32C_POLYNOMIAL if crc & 1 else 0)
    crc ^= 0xFFFFFFFF
    rotated = (crc >> 15) | (crc << 17)
    return struct.pack("<I", (rotated + _CRC_MASK_OFFSET) & 0xFFFFFFFF)
