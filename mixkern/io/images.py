"""Images as scalar fields: black is 1, white or transparent is 0, and y points up."""

import itertools
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, ImageSequence, UnidentifiedImageError
from PIL.TiffImagePlugin import BITSPERSAMPLE, PHOTOMETRIC_INTERPRETATION

from mixkern.support.typing import Array
from mixkern.support.validation import check_element_count
from mixkern.support.warnings import emit_warning

# Pillow decodes these itself. It would pass others, such as EPS, to an external program.
IMAGE_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "GIF", "WEBP", "PPM", "JPEG2000", "AVIF", "TGA")

_WHITE_12_BIT = 2**12 - 1
_WHITE_16_BIT = 2**16 - 1
_WHITE_IS_ZERO = 0  # a value of the TIFF tag PhotometricInterpretation


def read_image(path: Path) -> Array:
    """Return an image as (ny, nx), or the pages of a multi-page TIFF as (page, ny, nx)."""
    try:
        with Image.open(path, formats=IMAGE_FORMATS) as image:
            page_count = getattr(image, "n_frames", 1) if image.format == "TIFF" else 1
            check_element_count("the image", page_count * image.width * image.height)
            pages = [_convert_page(page) for page in itertools.islice(ImageSequence.Iterator(image), page_count)]
    except UnidentifiedImageError:
        raise ValueError(f"it is neither an array file nor an image in one of {', '.join(IMAGE_FORMATS)}") from None
    except (Image.DecompressionBombError, SyntaxError) as error:  # Pillow reports a corrupt PNG as a SyntaxError
        raise ValueError(f"the image cannot be decoded: {error}") from None
    if len({page.shape for page in pages}) > 1:
        raise ValueError(f"the pages differ in size: {[page.shape for page in pages]!s:.80}")
    return pages[0] if page_count == 1 else np.array(pages)


def resize_image(fields: Array, shape: tuple[int, int]) -> Array:
    """Resize fields (..., ny, nx) bilinearly, which unlike Fourier resampling does not ring at sharp edges."""
    pages = fields.reshape(-1, *fields.shape[-2:]).astype(np.float32)
    resized = [Image.fromarray(page).resize(shape[::-1], Image.Resampling.BILINEAR) for page in pages]
    return np.array(resized, float).reshape(*fields.shape[:-2], *shape)


def _convert_page(page: Image.Image) -> Array:
    upright = ImageOps.exif_transpose(page)
    if page.mode == "F" or page.mode.startswith("I"):
        brightness = _compute_deep_brightness(page, np.asarray(upright, float))
    else:
        if upright.has_transparency_data or upright.mode not in {"L", "RGB"}:
            upright = Image.alpha_composite(Image.new("RGBA", upright.size, "white"), upright.convert("RGBA"))
        brightness = np.asarray(upright.convert("F"), float) / 255
    return 1 - brightness[::-1]


def _compute_deep_brightness(page: Image.Image, levels: Array) -> Array:
    """Scale a page of over 8 bits to [0, 1]. Pillow applies neither depth, polarity nor transparency to those."""
    tags = getattr(page, "tag_v2", {})
    is_transparent = levels == page.info.get("transparency", np.nan)
    if page.mode == "F":
        white = 1
    elif tags.get(BITSPERSAMPLE) == (12,):
        white = _WHITE_12_BIT
    elif 0 < levels.max(where=~is_transparent, initial=0) <= _WHITE_12_BIT:
        white = _WHITE_12_BIT
        emit_warning(f"no level of the 16-bit image exceeds {white}, so it is read as a 12-bit one")
    else:
        white = _WHITE_16_BIT
    levels = np.where(is_transparent, 0, levels)
    if not 0 <= levels.min() <= levels.max() <= white:
        raise ValueError(
            f"the levels run from {levels.min():g} to {levels.max():g}, outside 0 (black) to {white} (white); "
            "rescale them, or save the field as an array"
        )
    brightness = 1 - levels / white if tags.get(PHOTOMETRIC_INTERPRETATION) == _WHITE_IS_ZERO else levels / white
    return np.where(is_transparent, 1.0, brightness)
