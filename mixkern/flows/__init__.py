"""Incompressible flows as values, and the built-in ones."""

from mixkern.flows.catalog import cellular, fourier_basis, random, shifted_cells, sine
from mixkern.flows.flow import Flow

__all__ = ["Flow", "cellular", "fourier_basis", "random", "shifted_cells", "sine"]
