"""Pickling of immutable values that cache derived data."""

import dataclasses
from typing import Any


class PickledByFields:
    """Mixin for a dataclass that pickles its fields only.

    Cached properties are omitted, because spectral layouts depend on the vector width of the processor.
    """

    def __getstate__(self: Any) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
