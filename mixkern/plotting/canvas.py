"""Empty figures. They are matplotlib objects outside pyplot, so they need no backend and change no global state."""

import contextlib
import importlib
import os
import sys
from typing import Any

lazy from matplotlib.figure import Figure


def import_matplotlib() -> None:
    """Import matplotlib, whose own import fails if MPLBACKEND names a backend that is not installed.

    Jupyter exports that variable to its shell commands, which may run in another environment.
    """
    backend = os.environ.get("MPLBACKEND")
    if not backend or "matplotlib" in sys.modules:
        return
    del os.environ["MPLBACKEND"]
    try:
        matplotlib = importlib.import_module("matplotlib")
    finally:
        os.environ["MPLBACKEND"] = backend
    with contextlib.suppress(ValueError):
        matplotlib.rcParams["backend"] = backend


def create_figure(width: float, height: float) -> Figure:
    """Return an empty figure of `width` × `height` inches."""
    import_matplotlib()
    return Figure(figsize=(width, height), layout="constrained")


def create_subplots(
    row_count: int, column_count: int, width: float = 4.0, height: float = 3.2, **subplot_options: Any
) -> tuple[Figure, Any]:
    """Return a figure and its axes, each about `width` × `height` inches."""
    figure = create_figure(column_count * width, row_count * height)
    return figure, figure.subplots(row_count, column_count, **subplot_options)
