import av
import numpy as np
import pytest
from PIL import Image

import mixkern as mk

THETA = [0.5, -1.25, 2.0, 0.001]


def read_frame(animation, index):
    animation.seek(index)
    return np.asarray(animation.convert("RGB"), float)


def test_gif_shows_initial_and_final_field_above_changing_caption(small_problem, tmp_path):
    mk.animate(small_problem, THETA, tmp_path / "run.gif", size=64, fps=10)
    with Image.open(tmp_path / "run.gif") as animation:
        assert (animation.width, animation.info["duration"]) == (64, 100)
        frames = read_frame(animation, 0), read_frame(animation, animation.n_frames - 1)
    for frame, expected in zip(frames, (small_problem.initial, small_problem.simulate(THETA).field), strict=True):
        field = 1 - frame[:64, :, 0].reshape(32, 2, 32, 2).mean(axis=(1, 3))[::-1] / 127.5
        np.testing.assert_allclose(field, expected, atol=0.08)
    assert not np.array_equal(frames[0][64:], frames[1][64:])


def test_mp4_has_requested_size_rate_and_colormap(small_problem, tmp_path):
    mk.animate(small_problem, THETA, tmp_path / "run.mp4", size=101, fps=25, colormap="bwr")
    with av.open(tmp_path / "run.mp4") as container:
        stream = container.streams.video[0]
        assert (stream.cctx.width, stream.average_rate) == (100, 25)
        frame = next(container.decode(stream)).to_ndarray(format="rgb24")
    np.testing.assert_allclose(frame[[25, 75], 50], [[0, 0, 255], [255, 0, 0]], atol=20)  # c = −1 above c = 1


def test_benchmark_gif_is_under_5_mb(tmp_path):
    mk.animate(mk.Problem(), mk.load_protocol("gradient-pe-inf"), tmp_path / "run.gif")
    assert (tmp_path / "run.gif").stat().st_size < 5e6


@pytest.mark.parametrize(
    ("options", "message"),
    [({"colormap": "virids"}, "did you mean 'viridis'"), ({"size": 10}, "size must be"), ({"fps": 100}, "fps must be")],
)
def test_animate_rejects_invalid_option(small_problem, tmp_path, options, message):
    with pytest.raises(ValueError, match=message):
        mk.animate(small_problem, THETA, tmp_path / "run.gif", **options)
