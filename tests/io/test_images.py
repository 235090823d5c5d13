import numpy as np
import pytest
from PIL import Image

import mixkern as mk

TOP_LEFT_BLOCK = np.pad(np.ones((2, 3), np.uint8), ((0, 6), (0, 9)))
LEVELS_8_BIT = 255 - 255 * TOP_LEFT_BLOCK
MASK_16_BIT = TOP_LEFT_BLOCK.astype(np.uint16)

WRITERS = {
    "gray.png": lambda path: Image.fromarray(LEVELS_8_BIT).save(path),
    "color.bmp": lambda path: Image.fromarray(LEVELS_8_BIT).convert("RGB").save(path),
    "palette.gif": lambda path: Image.fromarray(LEVELS_8_BIT).convert("P").save(path),
    "alpha.png": lambda path: Image.fromarray(TOP_LEFT_BLOCK[..., None] * np.uint8([0, 0, 0, 255])).save(path),
    "16-bit.png": lambda path: Image.fromarray(65535 * (1 - MASK_16_BIT)).save(path),
    "16-bit.pgm": lambda path: Image.fromarray(65535 * (1 - MASK_16_BIT)).save(path),
    "16-bit-transparent.png": lambda path: Image.fromarray(5 * (1 - MASK_16_BIT)).save(path, transparency=5),
    "white-is-zero.tif": lambda path: Image.fromarray(65535 * MASK_16_BIT).save(path, tiffinfo={262: 0}),
    "float.tif": lambda path: Image.fromarray(np.float32(1 - TOP_LEFT_BLOCK)).save(path),
}


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.filterwarnings("error")
def test_image_has_black_as_one_and_y_upward(tmp_path, name):
    WRITERS[name](tmp_path / name)
    np.testing.assert_allclose(mk.load_field(tmp_path / name), TOP_LEFT_BLOCK[::-1], atol=1e-6)


def test_12_bit_levels_in_16_bit_image_span_unit_range(tmp_path):
    Image.fromarray(4095 * (1 - MASK_16_BIT)).save(tmp_path / "camera.tif")
    with pytest.warns(UserWarning, match="12-bit"):
        field = mk.load_field(tmp_path / "camera.tif")
    np.testing.assert_array_equal(field, TOP_LEFT_BLOCK[::-1])


def test_exif_orientation_is_applied(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 3  # rotated by 180°
    Image.fromarray(np.repeat([0, 255], 128).reshape(16, 16).astype(np.uint8)).save(tmp_path / "field.jpg", exif=exif)
    np.testing.assert_allclose(mk.load_field(tmp_path / "field.jpg")[[0, -1], 0], [1, 0], atol=0.02)


def test_multipage_tiff_loads_as_ensemble(tmp_path):
    first, *others = (Image.new("L", (32, 32), level) for level in (0, 51, 255))
    first.save(tmp_path / "stack.tif", save_all=True, append_images=others)
    ensemble = mk.load_field(tmp_path / "stack.tif", mk.Grid(16))
    np.testing.assert_allclose(ensemble, np.ones((3, 16, 16)) * [[[1]], [[0.8]], [[0]]], atol=1e-6, strict=True)


def test_float_image_outside_unit_range_is_rejected(tmp_path):
    Image.fromarray(np.float32(LEVELS_8_BIT)).save(tmp_path / "field.tif")
    with pytest.raises(ValueError, match="from 0 to 255"):
        mk.load_field(tmp_path / "field.tif")


def test_format_that_needs_external_program_is_rejected(tmp_path):
    Image.fromarray(LEVELS_8_BIT).save(tmp_path / "field.png", format="EPS")
    with pytest.raises(ValueError, match="nor an image in one of PNG"):
        mk.load_field(tmp_path / "field.png")


def test_corrupt_png_is_rejected_by_name(tmp_path, rng):
    path = tmp_path / "field.png"
    Image.fromarray(rng.integers(256, size=(300, 300), dtype=np.uint8)).save(path)
    content = path.read_bytes()
    second_chunk = content.rindex(b"IDAT")
    for corrupt_content in (content[:200], content[:second_chunk] + b"\0\1\2\3" + content[second_chunk + 4 :]):
        path.write_bytes(corrupt_content)
        with pytest.raises(ValueError, match=r"field\.png"):
            mk.load_field(path)


def test_resizing_warns_of_lost_variance(tmp_path):
    Image.fromarray(np.tile(np.uint8([0, 0, 255, 255]), (64, 16))).save(tmp_path / "lines.png")
    with pytest.warns(mk.AccuracyWarning, match=r"grid=\(16, 16\) removes 9\d"):
        mk.load_field(tmp_path / "lines.png", mk.Grid(16))
