"""The frames of an animation: palette images of the field above a caption."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont
lazy import matplotlib

from mixkern.plotting.canvas import import_matplotlib
from mixkern.support.schema import check_keys
from mixkern.support.typing import Array

CAPTION_HEIGHT_FRACTION = 0.08  # of the image's width
_CAPTION_LEVEL_COUNT = 8  # of gray, for antialiased text
_FONT_PATH = "fonts/ttf/DejaVuSans.ttf"  # bundled with matplotlib; it has Greek letters


class FrameRenderer:
    """Draws fields at `size` = (width, height) pixels with y upward, in `level_count` colors."""

    def __init__(self, size: tuple[int, int], colormap: str, level_count: int) -> None:
        import_matplotlib()
        check_keys([colormap], list(matplotlib.colormaps), "colormap")
        self._size = size
        self._level_count = level_count
        field_colors = matplotlib.colormaps[colormap](np.linspace(0, 1, level_count), bytes=True)[:, :3]
        caption_colors = np.linspace(255, 0, _CAPTION_LEVEL_COUNT).astype(np.uint8).repeat(3)
        self._palette = field_colors.tobytes() + caption_colors.tobytes()
        self._caption_height = 2 * max(6, round(CAPTION_HEIGHT_FRACTION * size[0] / 2))  # even, as H.264 requires
        self._font = ImageFont.truetype(Path(matplotlib.get_data_path(), _FONT_PATH), 0.55 * self._caption_height)

    def render_frame(
        self, field: Array, value_range: tuple[float, float], left_text: str, right_text: str
    ) -> Image.Image:
        """Return the image of one field (ny, nx), with two texts in its caption."""
        indices = np.vstack([self._quantize_field(field, *value_range), self._draw_caption(left_text, right_text)])
        frame = Image.fromarray(indices.astype(np.uint8))
        frame.putpalette(self._palette)
        return frame

    def _quantize_field(self, field: Array, lower: float, upper: float) -> Array:
        normalized = ((field[::-1] - lower) / (upper - lower or 1)).astype(np.float32)
        resized = np.asarray(Image.fromarray(normalized).resize(self._size, Image.Resampling.BICUBIC))
        return np.rint(np.clip(resized, 0, 1) * (self._level_count - 1))

    def _draw_caption(self, left_text: str, right_text: str) -> Array:
        width = self._size[0]
        middle = self._caption_height / 2
        caption = Image.new("L", (width, self._caption_height))
        draw = ImageDraw.Draw(caption)
        draw.text((middle / 2, middle), left_text, 255, self._font, "lm")
        draw.text((width - middle / 2, middle), right_text, 255, self._font, "rm")
        return self._level_count + np.rint(np.asarray(caption) / 255 * (_CAPTION_LEVEL_COUNT - 1))
