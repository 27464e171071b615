"""How weights were trained. It is stored inside the weights file, so that every copy has it."""

import json
from dataclasses import asdict, dataclass

from hdcn.migrations import migrate_provenance


@dataclass(frozen=True)
class Provenance:
    """The field names are the stored keys. `recipe` and `iteration` are None for weights that hdcn did not train."""

    recipe: str | None = None
    iteration: int | None = None
    changed: bool = False  # the recipe differs from the built-in one of that name
    from_earlier: bool = False  # training started from trained weights
    averaged: bool = False

    def __str__(self) -> str:
        if not self.recipe:
            return "unknown"
        qualifiers = {
            " with changes": self.changed,
            ", from earlier weights": self.from_earlier,
            ", averaged": self.averaged,
        }
        return self.recipe + "".join(text for text, applies in qualifiers.items() if applies)

    def encode(self) -> str:
        """Return the JSON text that weights files store."""
        return json.dumps({"hdcn": asdict(self)})

    @classmethod
    def decode(cls, text: str) -> "Provenance":
        """Parse stored `text`. Text that hdcn did not write gives an unknown provenance."""
        try:
            provenance = cls(**(migrate_provenance(text) or json.loads(text)["hdcn"]))
        except (ValueError, LookupError, TypeError, RecursionError):
            return cls()
        is_valid = isinstance(provenance.recipe, str) and isinstance(provenance.iteration, int)
        return provenance if is_valid else cls()


UNKNOWN_PROVENANCE = Provenance()
