"""A protocol's fields over time, as an animation."""

import math
from fractions import Fraction
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image
lazy import av

from mixkern.control.evaluation import evaluate_protocol
from mixkern.control.objectives import OBJECTIVE_FLOOR
from mixkern.control.parameterizations import StirringProtocol
from mixkern.control.problem import Problem
from mixkern.io.export import prepare_output_path, validate_single_protocol
from mixkern.plotting.figures import FIELD_COLORMAP, is_range_bounded
from mixkern.plotting.frames import FrameRenderer
from mixkern.support.files import open_atomic, replace_atomically
from mixkern.support.typing import Array, PathLike
from mixkern.support.validation import validate_integer, validate_positive_float
from mixkern.support.warnings import suppress_accuracy_warnings

FRAME_COUNT = 100  # approximately, besides the initial field
FINAL_PAUSE_SECONDS = 1.5
MIN_SIZE_PIXELS = 64
MAX_SIZE_PIXELS = 2048
MAX_FPS = 50  # viewers slow down a GIF whose frames last under 20 ms

# GIF is lossless, so that its size grows with the number of colors. The others discard detail themselves.
_LEVEL_COUNTS = {".gif": 16, ".webp": 240, ".mp4": 240}
ANIMATION_SUFFIXES = tuple(_LEVEL_COUNTS)


def animate(
    problem: Problem,
    theta: ArrayLike | StirringProtocol,
    path: PathLike,
    *,
    overwrite: bool = False,
    colormap: str = FIELD_COLORMAP,
    size: int = 400,
    fps: float = 20,
) -> None:
    """Write an animation of one protocol, with the time and the objective under each frame.

    The field is resolved to the scale of a pixel, or filtered where it is finer.

    Parameters
    ----------
    problem : Problem
        The problem to simulate. An ensemble shows its first member.
    theta : array_like, shape (intervals,) or (intervals, m)
        The protocol: angles in radians, or amplitudes.
    path : str or path-like
        The file to write: ``.gif``, ``.webp``, or ``.mp4``, which needs the extra ``video``.
    overwrite : bool, default False
        Whether to replace an existing file.
    colormap : str, default "gray_r"
        The name of a matplotlib color map.
    size : int, default 400
        The longer side of the field in pixels, from 64 to 2048.
    fps : float, default 20
        Frames per second, up to 50. There are about 100 frames.

    Raises
    ------
    ValueError
        If the suffix or `colormap` is unknown, the file exists, or `theta` is not one protocol.
    """
    protocol = validate_single_protocol(problem, theta)
    size = validate_integer("size", size, MIN_SIZE_PIXELS, MAX_SIZE_PIXELS)
    if validate_positive_float("fps", fps) > MAX_FPS:
        raise ValueError(f"fps must be at most {MAX_FPS}, got {fps}")
    path = prepare_output_path(path, ANIMATION_SUFFIXES, overwrite)
    suffix = path.suffix.lower()
    height, width = (2 * max(1, round(size * side / max(problem.grid.length) / 2)) for side in problem.grid.length)
    renderer = FrameRenderer((width, height), colormap, _LEVEL_COUNTS[suffix])

    if problem.is_ensemble:
        problem = problem.replace(initial=problem.initial[0])
    result = evaluate_protocol(problem, protocol)
    result.emit_warnings()
    times, snapshots = _compute_frames(result.resolved_problem, protocol, (height, width))
    log_objective = np.interp(times, result.run.times, np.log(np.maximum(result.run.objective, OBJECTIVE_FLOOR)))
    reference = problem.initial if is_range_bounded(problem) else snapshots
    value_range = float(reference.min()), float(reference.max())
    frames = [
        renderer.render_frame(field, value_range, f"t = {time:#.3g}", f"{problem.objective.label} = {value:.2e}")
        for field, time, value in zip(snapshots, times, np.exp(log_objective).round(100), strict=True)
    ]
    if suffix == ".mp4":
        _write_video(path, frames, fps)
    else:
        _write_image_sequence(path, frames, fps)


def _compute_frames(problem: Problem, protocol: StirringProtocol, pixels: tuple[int, int]) -> tuple[Array, Array]:
    """Return the times and fields of the frames, on a filtered grid with at most one point for each pixel."""
    subdivision_count = max(1, FRAME_COUNT // len(protocol.amplitudes))
    amplitudes = protocol.amplitudes.repeat(subdivision_count, axis=0)
    indices = np.unique(np.linspace(0, len(amplitudes), FRAME_COUNT + 1).round().astype(int))
    with suppress_accuracy_warnings():
        if (factor := max(pixels) / max(problem.grid.shape)) < 1:
            problem = problem.replace(grid=problem.grid.scale_resolution(factor), spectral_filter=True, dt=None)
        snapshots = problem.compute_snapshots(amplitudes=amplitudes, save=indices.tolist())
    return indices * problem.horizon / len(amplitudes), snapshots


def _write_image_sequence(path: Path, frames: list[Image.Image], fps: float) -> None:
    durations_ms = [round(1000 / fps)] * (len(frames) - 1) + [round(1000 * FINAL_PAUSE_SECONDS)]
    with open_atomic(path) as file:
        frames[0].save(file, path.suffix[1:], save_all=True, append_images=frames[1:], duration=durations_ms, loop=0)


def _write_video(path: Path, frames: list[Image.Image], fps: float) -> None:
    """Write H.264 in the pixel format that presentation programs play."""
    try:
        with replace_atomically(path) as temporary_path, av.open(temporary_path.absolute(), "w", "mp4") as container:
            stream = container.add_stream("libx264", rate=Fraction(fps).limit_denominator(1001))
            stream.cctx.width, stream.cctx.height = frames[0].size
            stream.cctx.pix_fmt = "yuv420p"
            for frame in frames + frames[-1:] * math.ceil(fps * FINAL_PAUSE_SECONDS):
                container.mux(stream.encode(av.VideoFrame.from_ndarray(np.asarray(frame.convert("RGB")))))
            container.mux(stream.encode())
    except ImportError:
        raise ValueError(f"{path} needs PyAV; install the extra mixkern[video], or write .gif or .webp") from None
