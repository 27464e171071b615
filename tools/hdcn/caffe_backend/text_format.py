"""Writes protobuf's text format with comments, which protobuf's own printer cannot do."""

import json
from collections.abc import Mapping
from typing import Any


class EnumValue(str):
    """A value that is written without quotes."""


def format_fields(fields: Mapping[str, Any]) -> str:
    """Return `fields` on one line. A list is a repeated field, and a dict is a nested message."""
    entries = []
    for name, values in fields.items():
        for value in values if isinstance(values, list) else [values]:
            if isinstance(value, dict):
                entries.append(f"{name} {{ {format_fields(value)} }}")
            else:
                entries.append(f"{name}: {value if isinstance(value, EnumValue) else json.dumps(value)}")
    return " ".join(entries)


def format_line(name: str, value: Any, comment: str = "") -> str:
    """Return one field as a line, with `comment` at its end."""
    return format_fields({name: value}) + (f"  # {comment}\n" if comment else "\n")


def format_layer(
    name: str, layer_type: str, bottoms: list[str], tops: list[str] | None = None, *, comment: str = "", **options: Any
) -> str:
    """Return a `layer` message below its `comment`. Without `tops`, the layer has one top of its own name."""
    lines = [format_fields({"name": name, "type": layer_type, "bottom": bottoms, "top": tops or name})]
    lines += [format_fields({key: value}) for key, value in options.items() if value != []]
    heading = f"# {comment}\n" if comment else ""
    return heading + "layer {\n" + "".join(f"  {line}\n" for line in lines) + "}\n"
