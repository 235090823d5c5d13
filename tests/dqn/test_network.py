import itertools

import numpy as np
import pytest
import torch
from torch import nn

from mixkern.dqn.architecture import initialize_weights
from mixkern.dqn.encoding import ImageEncoding, SensorEncoding, StandardizedEncoding, is_image, measure_standardization
from mixkern.dqn.network import QLearner, QNetwork
from mixkern.envs.interface import ObservationSpec

ZERO = np.zeros((), np.float32)
ONE = np.ones((), np.float32)
HIDDEN_UNITS = 16
ACTION_COUNT = 5


def decode_images(records):
    tiles = torch.tensor(records["tiles"].copy()).permute(0, 3, 1, 2)
    return torch.pixel_shuffle(tiles, 4) * torch.tensor(records["scale"].copy())[..., None, None]


def build_reference_network(weights):
    """The same network from torch's modules, with Mnih et al.'s 8 × 8 convolution on whole images."""
    tensors = [torch.tensor(array) for array in weights.values()]
    if tensors[0].ndim == 4:
        tensors[0] = torch.pixel_shuffle(tensors[0], 4)
    strides = iter((4, 2, 1))
    layers = []
    for weight, bias in itertools.batched(tensors, 2, strict=True):
        if weight.ndim == 4:
            layer = nn.Conv2d(weight.shape[1], weight.shape[0], weight.shape[2], next(strides))
        else:
            layer = nn.Linear(weight.shape[1], weight.shape[0])
            layers.append(nn.Flatten())
        layer.load_state_dict({"weight": weight, "bias": bias})
        layers += [layer, nn.ReLU()]
    return nn.Sequential(*layers[:-1])


def test_image_encoding_keeps_each_channel_to_int8_precision(rng):
    magnitudes = np.logspace(0, -6, 7)
    observations = (rng.uniform(-1, 1, (2, 7, 83, 83)) * magnitudes[:, None, None]).astype(np.float32)
    images = decode_images(ImageEncoding((7, 83, 83), ZERO, ONE).encode(observations)).numpy()
    assert (np.abs(images - observations[..., :76, :76]).max(axis=(0, 2, 3)) < magnitudes / 250).all()


def test_image_encoding_standardizes_color_channels(rng):
    observations = (rng.normal(size=(8, 36, 44, 3)) * [1, 10, 30] + [5, 100, 128]).astype(np.float32)
    encoding = ImageEncoding((36, 44, 3), *measure_standardization(observations).values())
    images = decode_images(encoding.encode(observations)).numpy()
    assert images.shape == (8, 3, 36, 44)
    np.testing.assert_allclose(images.mean(axis=(0, 2, 3)), 0, atol=1e-2)
    np.testing.assert_allclose(images.std(axis=(0, 2, 3)), 1, atol=1e-2)
    assert is_image((36, 44, 3))
    assert not is_image((35, 44, 3))


def test_standardization_does_not_amplify_round_off(rng):
    observations = (rng.normal(size=(500, 3)) * [2, 1e-3, 1e-9]).astype(np.float32)
    records = StandardizedEncoding(*measure_standardization(observations).values()).encode(observations)
    np.testing.assert_allclose(records.std(axis=0), [1, 1, 0], atol=1e-4)


@pytest.mark.parametrize("concurrent_updates", [1, 3])
@pytest.mark.parametrize("shape", [(5,), (2, 36, 44)])
def test_updates_match_torch_modules_and_adam(shape, concurrent_updates, rng):
    batch_size = 6
    batch_count = 5
    encoding = ImageEncoding(shape, ZERO, ONE) if is_image(shape) else StandardizedEncoding(np.zeros(shape, "f4"), ONE)
    records = encoding.encode(rng.normal(size=(batch_count * batch_size, *shape)).astype(np.float32))
    inputs = decode_images(records) if is_image(shape) else torch.tensor(records)
    actions = rng.integers(ACTION_COUNT, size=len(records))
    targets = rng.random(len(records), np.float32)
    weights = initialize_weights(encoding.list_hidden_layers(HIDDEN_UNITS), ACTION_COUNT, rng)

    reference = build_reference_network(weights)
    optimizer = torch.optim.Adam(reference.parameters(), 1e-4)
    losses = []
    for group in itertools.batched(np.split(np.arange(len(records)), batch_count), concurrent_updates, strict=False):
        gradients = []
        for rows in group:
            action_values = reference(inputs[rows])[range(batch_size), actions[rows]]
            losses.append((action_values - torch.tensor(targets[rows])).square().mean())
            gradients.append(torch.autograd.grad(losses[-1], list(reference.parameters())))
        for gradient in gradients:
            for parameter, parameter_gradient in zip(reference.parameters(), gradient, strict=True):
                parameter.grad = parameter_gradient
            optimizer.step()

    learner = QLearner(weights, ACTION_COUNT, concurrent_updates=concurrent_updates, workers=2)
    loss = learner.fit_targets(records, actions, targets, batch_size, 1e-4)
    assert loss == pytest.approx(torch.stack(losses).mean().item(), rel=1e-4)
    q_values = learner.compute_q_values_in_chunks(records, 7)
    np.testing.assert_allclose(q_values, reference(inputs).detach(), atol=1e-5)
    assert np.abs(q_values - QNetwork(weights, ACTION_COUNT).compute_q_values(records)).max() > 5e-4


def test_dueling_head_adds_centered_advantages_to_state_value(rng):
    weights = initialize_weights([(8, 4), (8, 8)], ACTION_COUNT + 1, rng)
    records = rng.random((3, 4), np.float32)
    state_values, advantages = np.split(QNetwork(weights, ACTION_COUNT + 1).compute_q_values(records), [1], axis=1)
    expected = state_values + 0.3 * (advantages - advantages.mean(axis=1, keepdims=True))
    np.testing.assert_allclose(QNetwork(weights, ACTION_COUNT).compute_q_values(records), expected, atol=1e-6)


def test_sensor_encoding_separates_pattern_from_magnitude(rng):
    bounds = np.ones(3 + 8)
    spec = ObservationSpec("sensors", -bounds, bounds, time_index=2, field_offset=3)
    pattern = rng.normal(size=8)
    pattern /= np.sqrt(np.mean(pattern**2))
    observations = np.array([[0, 1, 0.5, *(20 + 4 * magnitude * pattern)] for magnitude in (1, 0.01)], np.float32)
    records = SensorEncoding(spec, offset=20 * ONE, scale=4 * ONE).encode(observations)
    np.testing.assert_allclose(records[:, -9:], [[0, *pattern], [-2, *pattern]], atol=1e-3)
