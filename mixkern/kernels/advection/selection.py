"""The cost model that selects an advection operator. Unlike a trial run, it makes the same choice every time."""

import math
from typing import Literal

import numpy as np
from numpy.typing import DTypeLike

from mixkern.kernels.advection import sectors, stencil
from mixkern.kernels.advection.fft_product import compute_fft_size, uses_convolution
from mixkern.kernels.advection.interface import TruncatedFlow
from mixkern.kernels.simd import get_lane_count, round_up_to_lanes

type KernelName = Literal["sectors", "stencil", "fft"]

# Nanoseconds for each unit of work in an RK4 step; `python -m bench.kernels` fits those of `stencil` and `fft`. A
# vector costs about the same at either width.
UNIT_COSTS_NS = {
    "sector_vector": 9.0,
    "stencil_vector": 15.0,
    "stencil_term": 6.4,
    "fft_call": 13000.0,
    "convolution_tap": 8.8,
    "y_butterfly_float32": 3.7,
    "y_butterfly_float64": 5.9,
    "x_butterfly_float32": 1.85,
    "x_butterfly_float64": 2.55,
}


def count_work(flow: TruncatedFlow, dtype: DTypeLike) -> dict[KernelName, dict[str, float]]:
    """Return the units of work in one step, for each operator that applies. The keys are those of `UNIT_COSTS_NS`."""
    line_count = flow.cutoff[1] + 1
    lane_count = get_lane_count(dtype)
    line_vector_count = round_up_to_lanes(2 * flow.cutoff[0] + 1, dtype) // lane_count
    vector_count = line_count * line_vector_count
    tile_count = line_count * math.ceil(line_vector_count / stencil.TILE_VECTORS)
    ny, nx = compute_fft_size(flow, 0), compute_fft_size(flow, 1)
    precision = np.dtype(dtype).name
    work: dict[KernelName, dict[str, float]] = {
        "stencil": {
            "stencil_vector": vector_count,
            "stencil_term": tile_count * stencil.TILE_VECTORS * stencil.count_terms(flow),
        },
        "fft": {"fft_call": 1, f"y_butterfly_{precision}": line_count * ny * math.log2(ny)},
    }
    if uses_convolution(flow):
        work["fft"]["convolution_tap"] = line_count * ny / lane_count * (flow.bandwidth[1] + 1)
    else:
        work["fft"][f"x_butterfly_{precision}"] = ny * nx * math.log2(nx)
    if sectors.supports_flow(flow):
        work["sectors"] = {"sector_vector": vector_count}
    return work


def estimate_kernel_costs(flow: TruncatedFlow, dtype: DTypeLike) -> dict[KernelName, float]:
    """Return the estimated nanoseconds of one RK4 step, for each operator that applies."""
    return {
        kernel: sum(UNIT_COSTS_NS[unit] * count for unit, count in work.items())
        for kernel, work in count_work(flow, dtype).items()
    }
