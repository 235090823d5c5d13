"""The Q-network and its optimiser, with NumPy arrays as inputs and outputs.

The layers are functional, and Adam is `torch.optim.adam.adam`: constructing a `torch.optim.Adam` imports
`torch._dynamo`, which takes 1.7 s, and `nn.Module` draws its initial weights from the process-wide generator.
"""

import contextlib
import functools
import itertools
import math
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.nn import functional
from torch.optim.adam import adam

from mixkern.dqn.architecture import CONVOLUTIONS, Weights
from mixkern.support.parallel import CancelledError, map_indices
from mixkern.support.typing import Array

ADVANTAGE_GAIN = 0.3  # makes the initial advantages as small as the true ones, a few percent of the state value

_ADAM_OPTIONS: dict[str, Any] = {
    "beta1": 0.9,
    "beta2": 0.999,
    "eps": 1e-8,
    "weight_decay": 0.0,
    "amsgrad": False,
    "maximize": False,
    "fused": True,
}


@contextlib.contextmanager
def limit_torch_threads() -> Iterator[None]:
    """Run torch on the calling thread alone. Its own threads spin after each call, and contend with the solver's.

    Every thread must enter this context: MKL adopts the limit in a new thread only once that has queried it.
    """
    thread_count = torch.get_num_threads()
    if thread_count == 1:
        yield
        return
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(thread_count)


class _DeviceRecords:
    """Encoded observations on a device."""

    def __init__(self, records: Array, device: torch.device) -> None:
        self.is_image = records.dtype.names is not None
        self._values = torch.from_numpy(records["tiles"] if self.is_image else records).to(device)
        if self.is_image:
            tile_area = self._values.shape[-1] // records["scale"].shape[-1]
            self._scales = torch.from_numpy(records["scale"].repeat(tile_area, axis=1)[:, None, None]).to(device)

    def get_inputs(self, rows: slice | None = None) -> torch.Tensor:
        """Return the network's input for some rows, or all. Images have their channels last in memory."""
        values = self._values if rows is None else self._values[rows]
        if not self.is_image:
            return values
        return values.float().mul_(self._scales[rows or slice(None)]).permute(0, 3, 1, 2)


class QNetwork:
    """ReLU layers that give Q for each action. A layer with a four-dimensional weight is a convolution.

    A last layer with `action_count` + 1 outputs is a dueling head: the state value, and the advantages.
    """

    def __init__(self, weights: Weights, action_count: int, device: str = "cpu") -> None:
        self._device = _validate_device(device)
        self._names = [f"{layer}.{part}" for layer in range(len(weights) // 2) for part in ("weight", "bias")]
        self._parameters = [self._copy_to_device(weights[name]) for name in self._names]
        *self._hidden_layers, self._output_layer = itertools.batched(self._parameters, 2, strict=True)
        self._dueling_matrix = None
        if len(self._parameters[-1]) > action_count:
            centering = np.eye(action_count) - 1 / action_count
            matrix = np.vstack([np.ones(action_count), ADVANTAGE_GAIN * centering])
            self._dueling_matrix = self._copy_to_device(matrix.astype(np.float32))

    def compute_q_values(self, records: Array) -> Array:
        """Return Q as (record, action)."""
        return self._forward(_DeviceRecords(records, self._device).get_inputs()).cpu().numpy()

    def get_weights(self) -> Weights:
        """Return a copy of the weights."""
        return dict(zip(self._names, map(_copy_to_host, self._parameters), strict=True))

    def _forward(self, features: torch.Tensor) -> torch.Tensor:
        for layer, (weight, bias) in enumerate(self._hidden_layers):
            if weight.ndim == 4:
                features = functional.conv2d(features, weight, bias, CONVOLUTIONS[layer].stride).relu_()
            else:
                features = functional.linear(features.flatten(1), weight, bias).relu_()
        outputs = functional.linear(features, *self._output_layer)
        return outputs if self._dueling_matrix is None else outputs @ self._dueling_matrix

    def _copy_to_device(self, array: Array) -> torch.Tensor:
        return _apply_memory_format(torch.tensor(array, device=self._device))


class QLearner(QNetwork):
    """A network that Adam fits to targets.

    Each group of `concurrent_updates` steps takes its gradients at the same weights, so up to that many `workers` can
    compute them. Unlike with torch's own threads, the result does not depend on their number. While another thread
    keeps `cancellation` set, the long methods raise `CancelledError`.
    """

    def __init__(
        self, weights: Weights, action_count: int, device: str = "cpu", concurrent_updates: int = 1, workers: int = 1
    ) -> None:
        super().__init__(weights, action_count, device)
        self.cancellation = threading.Event()
        self._concurrent_updates = concurrent_updates
        is_cpu = self._device.type == "cpu"
        self._workers = workers if is_cpu and concurrent_updates > 1 else 1
        self._block_count = concurrent_updates if is_cpu else 1  # Adam updates blocks of rows in parallel
        self._step_count = 0
        self._first_moments = [torch.zeros_like(parameter) for parameter in self._parameters]
        self._second_moments = [torch.zeros_like(parameter) for parameter in self._parameters]
        adam_tensors = ([tensor.detach() for tensor in self._parameters], self._first_moments, self._second_moments)
        self._adam_blocks = list(zip(*map(self._split_rows, adam_tensors), strict=True))
        for parameter in self._parameters:
            parameter.requires_grad_()

    def compute_q_values_in_chunks(self, records: Array, chunk_size: int) -> Array:
        """Return Q for more records than fit in the cache."""
        chunks = np.array_split(records, math.ceil(len(records) / chunk_size))

        def evaluate_chunk(index: int) -> None:
            self._raise_if_cancelled()
            with limit_torch_threads(), torch.inference_mode():
                chunks[index] = self.compute_q_values(chunks[index])

        map_indices(evaluate_chunk, len(chunks), self._workers)
        return np.concat(chunks)

    def fit_targets(
        self, records: Array, actions: Array, targets: Array, batch_size: int, learning_rate: float
    ) -> float:
        """Take an Adam step on the squared error of each consecutive batch, and return the mean loss.

        The data are copied to the device once, and only the mean loss is copied back, so the loop never waits for it.
        """
        inputs = _DeviceRecords(records, self._device)
        action_column = self._copy_to_device(actions[:, None].astype(np.int64))
        target_column = self._copy_to_device(targets[:, None])
        batches = _split_evenly(len(records), math.ceil(len(records) / batch_size))
        losses = {}
        gradients = {}

        def compute_gradient(first_batch: int, index: int) -> None:
            rows = batches[first_batch + index]
            with limit_torch_threads(), torch.enable_grad():
                loss = functional.mse_loss(
                    self._forward(inputs.get_inputs(rows)).gather(1, action_column[rows]), target_column[rows]
                )
                gradient = torch.autograd.grad(loss, self._parameters)
            # Fused Adam pairs entries by their position in memory, so each gradient needs its weight's layout.
            gradients[index] = self._split_rows(list(map(_apply_memory_format, gradient)))
            losses[first_batch + index] = loss.detach()

        def apply_gradients(update_count: int, block: int) -> None:
            parameters, first_moments, second_moments = self._adam_blocks[block]
            steps = list(torch.full((len(parameters),), float(self._step_count), device=self._device).unbind())
            with limit_torch_threads(), _flush_subnormals():
                for index in range(update_count):
                    gradient = gradients[index][block]
                    adam(
                        parameters,
                        gradient,
                        first_moments,
                        second_moments,
                        [],
                        steps,
                        lr=learning_rate,
                        **_ADAM_OPTIONS,
                    )

        for first_batch in range(0, len(batches), self._concurrent_updates):
            self._raise_if_cancelled()
            update_count = min(self._concurrent_updates, len(batches) - first_batch)
            map_indices(functools.partial(compute_gradient, first_batch), update_count, self._workers)
            map_indices(functools.partial(apply_gradients, update_count), self._block_count, self._workers)
            self._step_count += update_count
        return torch.stack([losses[index] for index in range(len(batches))]).mean().item()

    def get_optimizer_state(self) -> dict[str, Array]:
        """Return a copy of Adam's state, under its keys in a checkpoint."""
        state = {}
        for index in range(len(self._parameters)):
            state[f"mean.{index}"] = _copy_to_host(self._first_moments[index])
            state[f"square.{index}"] = _copy_to_host(self._second_moments[index])
        return state | {"step.0": np.array(self._step_count)}

    def load_optimizer_state(self, state: dict[str, Array]) -> None:
        """Restore Adam's state from a result of `get_optimizer_state`."""
        self._step_count = int(state["step.0"])
        for index in range(len(self._parameters)):
            self._first_moments[index].copy_(torch.tensor(state[f"mean.{index}"]))
            self._second_moments[index].copy_(torch.tensor(state[f"square.{index}"]))

    def _raise_if_cancelled(self) -> None:
        if self.cancellation.is_set():
            raise CancelledError

    def _split_rows(self, tensors: list[torch.Tensor]) -> list[list[torch.Tensor]]:
        """Return views ``[block][tensor]`` that partition the first axis of each tensor."""
        if self._block_count == 1:
            return [tensors]
        blocks = zip(*(tensor.tensor_split(self._block_count) for tensor in tensors), strict=True)
        return [list(block) for block in blocks]


def _validate_device(device: str) -> torch.device:
    try:
        tensor = torch.zeros((), device=device)
        tensor.item()
    except (RuntimeError, AssertionError, ImportError, TypeError) as error:
        raise ValueError(f"device {device!r} cannot be used: {str(error).splitlines()[0]}; try 'cpu'") from None
    return tensor.device


def _split_evenly(row_count: int, part_count: int) -> list[slice]:
    size, remainder = divmod(row_count, part_count)
    bounds = [part * size + min(part, remainder) for part in range(part_count + 1)]
    return list(itertools.starmap(slice, itertools.pairwise(bounds)))


@contextlib.contextmanager
def _flush_subnormals() -> Iterator[None]:
    """Flush subnormal numbers to zero: Adam's moments for dead units decay into that range, where processors stall."""
    was_flushing = bool(np.float32(1e-40) == 0)
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(was_flushing)


def _apply_memory_format(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.contiguous(memory_format=torch.channels_last if tensor.ndim == 4 else torch.contiguous_format)


def _copy_to_host(tensor: torch.Tensor) -> Array:
    return tensor.detach().cpu().numpy().copy()
