"""Scalar fields as images."""

import numpy as np

from mixkern.domain.grid import Grid
from mixkern.envs.scales import ValueRange
from mixkern.support.typing import Array

IMAGE_SIZE_PIXELS = 512  # of the longer side
_SIZE_MULTIPLE = 16  # video codecs work on blocks of this size


def render_field(field: Array, grid: Grid, value_range: ValueRange) -> Array:
    """Return a uint8 image (height, width, 3) with the domain's aspect ratio and y upward.

    As in the paper, the highest value of `value_range` is black and the lowest is white.
    """
    block_counts = np.rint(IMAGE_SIZE_PIXELS / _SIZE_MULTIPLE * np.array(grid.length) / max(grid.length))
    height, width = (_SIZE_MULTIPLE * max(1, int(count)) for count in block_counts)
    values = grid.with_shape((height, width)).resample(field)[::-1]
    if value_range.width > 0:
        brightness = np.clip((value_range.high - values) / value_range.width, 0, 1)
    else:
        brightness = np.full(values.shape, 0.5)
    return np.rint(255 * brightness).astype(np.uint8)[..., None].repeat(3, axis=-1)
