"""Recipes as documented TOML, and the field reference that is generated from the schema."""

import json
from collections.abc import Sequence
from dataclasses import Field, fields
from typing import Any

from hdcn.recipes.loader import BUILT_IN
from hdcn.recipes.schema import RECIPE_TYPES, Recipe, get_type_name


def format_recipe(recipe: Recipe) -> str:
    """Return TOML that `load_recipe` reads back, with each field under a comment that gives its meaning."""
    entries = [f'# built-in recipe that supplies any field that is left out\nbase = "{recipe.base}"\n']
    for spec in fields(recipe):
        comment = f"# {spec.metadata['meaning']} ({_describe_valid_values(spec)})"
        entries.append(f"{comment}\n{spec.name} = {_format_value(getattr(recipe, spec.name))}\n")
    return "\n".join(entries)


def generate_field_reference() -> str:
    """Return Markdown with a section for each recipe type: its fields, and their values in the built-in recipes."""
    groups = [[recipe for recipe in BUILT_IN.values() if recipe.base == base] for base in RECIPE_TYPES]
    return "\n".join(map(_format_section, groups))


def _format_section(recipes: Sequence[Recipe]) -> str:
    names = [f"`{recipe.name}`" for recipe in recipes]
    header = ["field", "meaning", "valid values", *names]
    rows = [header, ["---"] * len(header)]
    for spec in fields(recipes[0]):
        meaning = spec.metadata["meaning"]
        if spec.metadata["affects_shards"] and recipes[0].stage_ends:
            meaning += "; changes the shards"
        if not spec.compare:
            meaning += "; may change on resume"
        values = [_format_value(getattr(recipe, spec.name)) for recipe in recipes]
        rows.append([f"`{spec.name}`", meaning, _describe_valid_values(spec), *values])
    table = "".join(f"| {' | '.join(row)} |\n" for row in rows)
    return f"## {', '.join(names)}\n\n{table}"


def _describe_valid_values(spec: Field[Any]) -> str:
    if spec.metadata["choices"]:
        return ", ".join(spec.metadata["choices"])
    if spec.metadata["limits"]:
        minimum, maximum = spec.metadata["limits"]
        return f"{get_type_name(spec)}, {minimum} to {maximum}"
    return get_type_name(spec)


def _format_value(value: object) -> str:
    return json.dumps(value)  # also TOML, for finite numbers, booleans and ASCII strings
