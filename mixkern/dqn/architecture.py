"""The layer shapes of the two networks, and their initial weights. Nothing here needs torch."""

import math
from typing import NamedTuple

import numpy as np

from mixkern.support.typing import Array

type Weights = dict[str, Array]  # "0.weight", "0.bias", "1.weight", … in the order of the layers
type LayerShapes = list[tuple[int, ...]]  # of the weights of the hidden layers


class Convolution(NamedTuple):
    """An unpadded square convolution."""

    channel_count: int
    kernel_size: int
    stride: int


# The layers of Mnih et al. (2015). Images are cut into tiles of 4 × 4 pixels, which become channels. On those, the
# first layer, 8 × 8 with stride 4, is a faster 2 × 2 convolution with the same weights.
TILE_SIZE = 4
CONVOLUTIONS = (Convolution(32, 2, 1), Convolution(64, 4, 2), Convolution(64, 3, 1))


def count_output_pixels(tile_count: int) -> int:
    """Return the output size of the convolutions along an axis of `tile_count` tiles; below 1 if it is too short."""
    size = tile_count
    for convolution in CONVOLUTIONS:
        size = (size - convolution.kernel_size) // convolution.stride + 1
    return size


def count_receptive_tiles(output_size: int) -> int:
    """Return the number of tiles along an axis that influence `output_size` output pixels."""
    size = output_size
    for convolution in reversed(CONVOLUTIONS):
        size = (size - 1) * convolution.stride + convolution.kernel_size
    return size


def list_dense_layers(feature_count: int, hidden_units: int) -> LayerShapes:
    """Return two dense layers."""
    return [(hidden_units, feature_count), (hidden_units, hidden_units)]


def list_convolutional_layers(tile_shape: tuple[int, ...], hidden_units: int) -> LayerShapes:
    """Return the convolutions and one dense layer, for inputs of `tile_shape`: (row, column, channel)."""
    row_count, column_count, channel_count = tile_shape
    shapes: LayerShapes = []
    for convolution in CONVOLUTIONS:
        shapes.append((convolution.channel_count, channel_count, convolution.kernel_size, convolution.kernel_size))
        channel_count = convolution.channel_count
    feature_count = channel_count * count_output_pixels(row_count) * count_output_pixels(column_count)
    return [*shapes, (hidden_units, feature_count)]


def initialize_weights(hidden_layers: LayerShapes, output_count: int, rng: np.random.Generator) -> Weights:
    """Draw uniform weights of variance 1 / (3 fan-in), or 1 / fan-in in the hidden layers of a convolutional net."""
    is_convolutional = len(hidden_layers[0]) == 4
    weights = {}
    for layer, shape in enumerate([*hidden_layers, (output_count, hidden_layers[-1][0])]):
        gain = 3 if is_convolutional and layer < len(hidden_layers) else 1
        bound = math.sqrt(gain / math.prod(shape[1:]))
        weights[f"{layer}.weight"] = rng.uniform(-bound, bound, shape).astype(np.float32)
        weights[f"{layer}.bias"] = rng.uniform(-bound, bound, shape[0]).astype(np.float32)
    return weights
