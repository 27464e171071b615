"""Loading a recipe from a built-in name, a TOML file, FIELD=VALUE settings or a run's record."""

import difflib
import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, cast

from hdcn.errors import RecipeError
from hdcn.migrations import RENAMED_RECIPE_FIELDS
from hdcn.recipes.schema import RECIPE_TYPES, FastRecipe, PhotoRecipe, Recipe, StagedRecipe, TuneRecipe
from hdcn.utils.paths import get_work_directory

BUILT_IN_NAMES = ("paper", "demo", "ablation", "fast", "fast-gpu", "photo", "photo-gpu", "tune")


def _load_built_in(name: str) -> Recipe:
    """A file that is its own `base` has every field. Any other has only its differences from that base."""
    values = tomllib.loads(Path(__file__).with_name(f"{name}.toml").read_text(encoding="utf-8"))
    base = values.pop("base")
    if base == name:
        return RECIPE_TYPES[base](**values)
    return replace(_load_built_in(base), **values)


BUILT_IN = {name: _load_built_in(name) for name in BUILT_IN_NAMES}
PAPER = cast(StagedRecipe, BUILT_IN["paper"])
DEMO = cast(StagedRecipe, BUILT_IN["demo"])
FAST = cast(FastRecipe, BUILT_IN["fast"])
PHOTO_RECIPE = cast(PhotoRecipe, BUILT_IN["photo"])
TUNE = cast(TuneRecipe, BUILT_IN["tune"])


def load_recipe(source: str, settings: Sequence[str] = ()) -> Recipe:
    """Return the built-in recipe or TOML file `source`, with FIELD=VALUE `settings` applied. Raises RecipeError."""
    return read_recipe(source, parse_settings(settings))[0]


def read_recipe(source: str, overrides: Mapping[str, Any]) -> tuple[Recipe, set[str]]:
    """Return the recipe, and the names of the fields that its file or `overrides` set. Raises RecipeError.

    A file without a `name` field gives its own name to the recipe.
    """
    if source in BUILT_IN:
        values = {"base": source, **overrides}
        return from_dict(values), set(values)
    values = {**_read_toml(Path(source)), **overrides}
    return from_dict({"name": _derive_name(Path(source)), **values}), set(values)


def from_dict(values: Mapping[str, Any]) -> Recipe:
    """Return the built-in recipe `values["base"]` (default: paper) with the other `values`. Raises RecipeError."""
    overrides = dict(values)
    base = overrides.pop("base", "paper")
    if not isinstance(base, str) or base not in BUILT_IN:
        message = f"a recipe's base must be one of {', '.join(BUILT_IN)}, not {base!r}"
        raise RecipeError(message, parameter="base", value=base)
    field_names = [spec.name for spec in fields(BUILT_IN[base])]
    for name, value in overrides.items():
        if name not in field_names:
            suggestion = _suggest_field(str(name), field_names)
            hint = f"; did you mean {suggestion}?" if suggestion else ""
            message = f"the {base} recipe has no field {name!r}{hint} (`hdcn recipe {base}` lists its fields)"
            raise RecipeError(message, parameter=name, value=value)
    return replace(BUILT_IN[base], **overrides)


def parse_settings(settings: Sequence[str]) -> dict[str, Any]:
    """Parse FIELD=VALUE strings. A value is TOML, or else a bare string. Raises RecipeError if `=` is missing."""
    values = {}
    for setting in settings:
        name, separator, text = (part.strip() for part in setting.partition("="))
        if not separator:
            raise RecipeError(f"a setting must be FIELD=VALUE, not {setting!r}", parameter="set", value=setting)
        try:
            values[name] = tomllib.loads(f"value = {text}")["value"]
        except (ValueError, RecursionError):
            values[name] = float(text) if re.fullmatch(r"\.\d+", text) else text  # TOML has no .5
    return values


def get_default_data_directory(recipe: Recipe) -> Path:
    """Return work/data/NAME. Recipes with the paper's data fields share the paper's shards."""
    has_paper_data = recipe.get_data_fields() == PAPER.get_data_fields()
    return get_work_directory() / "data" / (PAPER.name if has_paper_data else recipe.name)


def get_default_run_directory(recipe: Recipe) -> Path:
    """Return work/runs/NAME."""
    return get_work_directory() / "runs" / recipe.name


def _suggest_field(name: str, field_names: Sequence[str]) -> str | None:
    matches = difflib.get_close_matches(RENAMED_RECIPE_FIELDS.get(name, name), field_names, n=1)
    return matches[0] if matches else None


def _read_toml(path: Path) -> dict[str, Any]:
    if not path.is_file():
        message = f"recipe {path} is neither a file nor one of {', '.join(BUILT_IN)}"
        raise RecipeError(message, parameter="recipe", value=path)
    try:
        values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (ValueError, RecursionError) as error:
        message = f"recipe {path} is not valid TOML in UTF-8: {error}"
        raise RecipeError(message, parameter="recipe", value=path) from error
    if not values:
        raise RecipeError(f"recipe {path} sets no field", parameter="recipe", value=path)
    return values


def _derive_name(path: Path) -> str:
    """A file's recipe must not share the run directory of a built-in one."""
    stem = re.sub(r"\W", "-", path.stem, flags=re.ASCII)
    return stem if stem[0].isalpha() and stem.lower() not in BUILT_IN else f"my-{stem}"
