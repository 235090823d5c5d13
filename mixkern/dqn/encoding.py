"""Encodings: from observations to the records that the replay buffer stores and the network reads.

Each encoding determines the hidden layers of its network. Its constants form an `EncodingState`, which is saved with
the weights.
"""

from typing import Any, Protocol, override

import numpy as np

from mixkern.dqn.architecture import (
    TILE_SIZE,
    LayerShapes,
    count_output_pixels,
    count_receptive_tiles,
    list_convolutional_layers,
    list_dense_layers,
)
from mixkern.envs.interface import ObservationSpec
from mixkern.support.typing import Array

type EncodingState = dict[str, Array]

# Keys of an EncodingState. Only the first is always present.
ACTIVE_FEATURES = "live"  # the entries of a spectral observation that the network reads
OFFSET = "encoding/offset"  # subtracted from observations
SCALE = "encoding/scale"  # then divides them
RETURN_SCALE = "encoding/return_scale"  # divides rewards
OBSERVATION_SHAPE = "encoding/observation_shape"  # of a Gymnasium environment
ACTION_RANGE = "encoding/action_range"  # (start, count) of a Gymnasium environment

TIME_FREQUENCIES = np.pi * np.arange(1, 17, dtype=np.float32)  # of the cosines that resolve t / horizon
MODE_GAIN = 4  # brings the normalised Fourier modes near the magnitude of the other features
MIN_RELATIVE_SCALE = 1e-6  # variations below this fraction of the largest are float32 round-off
MAX_STANDARD_SCORE = 10
MAX_COLOR_CHANNELS = 4
INT8_MAX = 127


class Encoding(Protocol):
    """The input format of a Q-network."""

    record_dtype: np.dtype[Any]

    def encode(self, observations: Array) -> Array:
        """Return one record for each float32 observation."""

    def list_hidden_layers(self, hidden_units: int) -> LayerShapes:
        """Return the weight shapes of the hidden layers."""


class _VectorEncoding(Encoding):
    """Base of the encodings whose record is a vector, for a dense network."""

    def __init__(self, feature_count: int) -> None:
        self.record_dtype = np.dtype((np.float32, (feature_count,)))

    @override
    def list_hidden_layers(self, hidden_units: int) -> LayerShapes:
        return list_dense_layers(self.record_dtype.shape[0], hidden_units)


class SpectralEncoding(_VectorEncoding):
    """Cosines of the normalised time, followed by the active entries of a spectral observation."""

    def __init__(self, spec: ObservationSpec, active_features: Array) -> None:
        super().__init__(len(TIME_FREQUENCIES) + len(active_features))
        self._time_index = spec.time_index
        self._active_features = active_features
        self._gains = np.where(active_features < spec.field_offset, 1, MODE_GAIN).astype(np.float32)

    @override
    def encode(self, observations: Array) -> Array:
        features = observations[:, self._active_features] * self._gains
        return np.concat([_encode_time(observations[:, self._time_index]), features], axis=1)


class SensorEncoding(_VectorEncoding):
    """Cosines of the normalised time, the control, the log of the rms reading, and the readings divided by it.

    Readings decay by orders of magnitude during an episode, while the best action depends on their pattern.
    """

    def __init__(self, spec: ObservationSpec, offset: Array, scale: Array) -> None:
        super().__init__(len(TIME_FREQUENCIES) + spec.shape[0] + 1)
        self._spec = spec
        self._offset = offset
        self._scale = scale

    @override
    def encode(self, observations: Array) -> Array:
        controls, readings = np.split(observations, [self._spec.field_offset], axis=1)
        readings = (readings - self._offset) / self._scale
        rms = np.sqrt(np.mean(readings**2, axis=1, keepdims=True)) + MIN_RELATIVE_SCALE
        time_features = _encode_time(observations[:, self._spec.time_index])
        return np.concat([time_features, controls, np.log10(rms), readings / rms], axis=1)


class StandardizedEncoding(_VectorEncoding):
    """The flattened observation, as clipped standard scores."""

    def __init__(self, offset: Array, scale: Array) -> None:
        super().__init__(offset.size)
        self._offset = offset
        self._scale = scale

    @override
    def encode(self, observations: Array) -> Array:
        scores = ((observations - self._offset) / self._scale).reshape(len(observations), -1)
        return scores.clip(-MAX_STANDARD_SCORE, MAX_STANDARD_SCORE)


class ImageEncoding(Encoding):
    """Tiles of int8 pixels, with a scale for each channel of each record: 40 kB for 7 × 83 × 83, not 193 kB.

    Only the pixels that the unpadded convolutions reach are kept: 76 of 83 on each axis.
    """

    def __init__(self, shape: tuple[int, ...], offset: Array, scale: Array) -> None:
        self._channel_axis = _get_channel_axis(shape)
        self._offset = offset.reshape(-1, 1, 1)
        self._scale = scale.ravel()
        sides = list(shape)
        self._channel_count = sides.pop(self._channel_axis)
        self._tile_counts = [count_receptive_tiles(count_output_pixels(side // TILE_SIZE)) for side in sides]
        tile_shape = (*self._tile_counts, self._channel_count * TILE_SIZE**2)
        self.record_dtype = np.dtype([("scale", np.float32, (self._channel_count,)), ("tiles", np.int8, tile_shape)])

    @override
    def encode(self, observations: Array) -> Array:
        row_count, column_count = self._tile_counts
        images = np.moveaxis(observations, 1 + self._channel_axis, 1)
        images = images[..., : TILE_SIZE * row_count, : TILE_SIZE * column_count] - self._offset
        quantum = np.maximum(np.abs(images).max(axis=(2, 3)) / INT8_MAX, 1e-30)
        levels = np.rint(images / quantum[..., None, None]).astype(np.int8)
        tiles = levels.reshape(-1, self._channel_count, row_count, TILE_SIZE, column_count, TILE_SIZE)

        records = np.empty(len(observations), self.record_dtype)
        records["scale"] = quantum / self._scale
        records["tiles"] = tiles.transpose(0, 2, 4, 1, 3, 5).reshape(records["tiles"].shape)
        return records

    @override
    def list_hidden_layers(self, hidden_units: int) -> LayerShapes:
        return list_convolutional_layers(self.record_dtype["tiles"].shape, hidden_units)


def create_encoding(spec: ObservationSpec, state: EncodingState) -> Encoding:
    """Return the encoding for a kind of observation."""
    offset = state.get(OFFSET, np.zeros((), np.float32))
    scale = state.get(SCALE, np.ones((), np.float32))
    if spec.kind == "spectral":
        return SpectralEncoding(spec, state[ACTIVE_FEATURES])
    if spec.kind == "sensors":
        return SensorEncoding(spec, offset, scale)
    if is_image(spec.shape):
        return ImageEncoding(spec.shape, offset, scale)
    return StandardizedEncoding(offset, scale)


def is_image(shape: tuple[int, ...]) -> bool:
    """Return whether observations of this shape have a channel axis and two axes long enough for the convolutions."""
    if len(shape) != 3:
        return False
    shortest_side = np.delete(shape, _get_channel_axis(shape)).min()
    return count_output_pixels(int(shortest_side) // TILE_SIZE) >= 1


def measure_standardization(observations: Array) -> EncodingState:
    """Return the mean and standard deviation of sample observations: by channel for images, otherwise by entry."""
    shape = observations.shape[1:]
    if is_image(shape):
        channel_axis = _get_channel_axis(shape)
        observations = np.moveaxis(observations, 1 + channel_axis, -1).reshape(-1, shape[channel_axis])
    offset = observations.mean(axis=0, dtype=float)
    scale = observations.std(axis=0, dtype=float)
    largest_scale = scale.max() or 1.0
    # An entry that was constant in the sample gets the largest scale, since its later variation is unknown.
    scale = np.where(scale > MIN_RELATIVE_SCALE * largest_scale, scale, largest_scale)
    return {OFFSET: np.array(offset, np.float32), SCALE: np.array(scale, np.float32)}


def select_encoding_state(arrays: dict[str, Array]) -> EncodingState:
    """Return the entries of a checkpoint or a weights file that belong to the encoding."""
    return {key: array for key, array in arrays.items() if key == ACTIVE_FEATURES or key.startswith("encoding/")}


def _get_channel_axis(shape: tuple[int, ...]) -> int:
    """Channels come first, except in color images."""
    return 2 if shape[2] <= MAX_COLOR_CHANNELS else 0


def _encode_time(normalized_times: Array) -> Array:
    return np.cos(normalized_times[:, None] * TIME_FREQUENCIES)
