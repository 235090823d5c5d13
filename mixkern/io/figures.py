"""Figures as files."""

from pathlib import Path

lazy from matplotlib.figure import Figure

from mixkern.support.files import open_atomic

FIGURE_DPI = 100


def save_figure(figure: Figure, path: Path) -> None:
    """Write a figure as PNG."""
    with open_atomic(path) as file:
        figure.savefig(file, format="png", dpi=FIGURE_DPI)
