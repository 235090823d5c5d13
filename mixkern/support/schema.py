"""Validation of a table of keys against a dataclass, with errors that name the key and suggest a spelling."""

import dataclasses
import difflib
import functools
from collections.abc import Collection, Mapping
from typing import Any

lazy import pydantic


def check_keys(provided: Collection[str], known: Collection[str], description: str) -> None:
    """Raise `ValueError` for a key that is not in `known`, suggesting the closest one that is."""
    for key in provided:
        if key not in known:
            close_matches = difflib.get_close_matches(str(key).lower(), known, 1)
            hint = f"did you mean {close_matches[0]!r}?" if close_matches else f"the choices are {', '.join(known)}"
            raise ValueError(f"unknown {description} {key!r}; {hint}")


def validate_dataclass[T](cls: type[T], values: Mapping[str, Any], description: str) -> T:
    """Return the dataclass `cls` built from `values`, converted and checked against its annotations."""
    check_keys(values, [field.name for field in dataclasses.fields(cls)], description)  # type: ignore[arg-type]
    try:
        instance: T = _get_adapter(cls).validate_python(values)  # type: ignore[arg-type]
    except pydantic.ValidationError as error:
        first_error = error.errors()[0]
        detail = "" if first_error["type"] == "missing" else f", got {first_error['input']!r:.60}"
        raise ValueError(f"{description} {first_error['loc'][0]!r}: {first_error['msg']}{detail}") from None
    for key, value in values.items():
        # Outside its strict mode, which also rejects a list for a tuple, pydantic converts True to 1.
        if _contains_boolean(value) and not _contains_boolean(getattr(instance, key)):
            raise ValueError(f"{description} {key!r}: Input should be a number, got {value!r:.60}")
    return instance


@functools.cache
def _get_adapter(cls: type) -> pydantic.TypeAdapter[Any]:
    return pydantic.TypeAdapter(cls)


def _contains_boolean(value: Any) -> bool:
    return any(map(_contains_boolean, value)) if isinstance(value, list | tuple) else isinstance(value, bool)
