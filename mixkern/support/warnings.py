"""Emitting warnings, and suppressing accuracy warnings."""

import contextlib
import contextvars
import warnings
from collections.abc import Iterator
from pathlib import Path

_PACKAGE_DIRECTORY = str(Path(__file__).parent.parent)

_is_suppressed = contextvars.ContextVar("is_suppressed", default=False)


class AccuracyWarning(UserWarning):
    """A result is under-resolved, or a significant part of an input was discarded."""


def emit_warning(message: str, category: type[Warning] = UserWarning) -> None:
    """Emit a warning that is attributed to the first caller outside this package."""
    warnings.warn(message, category, skip_file_prefixes=(_PACKAGE_DIRECTORY,))


def emit_accuracy_warning(message: str) -> None:
    """Emit an `AccuracyWarning`, unless these are suppressed in the current context."""
    if not _is_suppressed.get():
        emit_warning(message, AccuracyWarning)


@contextlib.contextmanager
def suppress_accuracy_warnings() -> Iterator[None]:
    """Suppress accuracy warnings in this context, for grids that are intentionally coarse or already checked."""
    with _is_suppressed.set(True):
        yield
