"""Pictures, as cameras and devices send them, as a model's input tensor."""

import binascii
import re
import warnings
from collections.abc import Sequence
from io import BytesIO
from typing import Any

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from feeds.inference.faults import UNASKED, NoAnswer
from feeds.inference.graph import Array
from feeds.inference.picture_form import PictureForm

MAX_PIXELS = 64_000_000
# Pillow knows many more, some of which it hands to other programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM")
_NO_PICTURE = "it is not a JPEG, PNG, WebP, BMP, GIF, TIFF or PNM picture"
_TOO_LARGE = f"the picture has over {MAX_PIXELS:,} pixels"
_BASE64 = re.compile(rb"\s*(?:data:[^,]{0,100},)?([\w+/=\s-]+)")
_FROM_URL_SAFE = bytes.maketrans(b"-_", b"+/")
_FITS: dict[str, Any] = {"stretch": Image.Image.resize, "crop": ImageOps.fit, "pad": ImageOps.pad}

# Whatever it would warn of is over our own limit.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class Pictures:
    """The encoder of an `input` that is a picture."""

    runs_alone = True

    def __init__(self, form: PictureForm) -> None:
        self._form = form
        self.slots = [form.slot]
        self.assumed_pixels = form.assumed

    def encode(self, columns: Sequence[Sequence[Any]]) -> tuple[list[Array], dict[int, NoAnswer]]:
        slot, refused = self._form.slot, {}
        table = np.zeros((len(columns[0]), *slot.shape), slot.dtype)
        for row, value in enumerate(columns[0]):
            if value is None:
                refused[row] = UNASKED
                continue
            try:
                table[row] = self._tensor(_opened(value))
            except Exception as error:  # Pillow's decoders raise errors of many kinds.
                refused[row] = NoAnswer("unreadable", _why(error))
        return [table], refused

    def _tensor(self, picture: Image.Image) -> Array:
        form = self._form
        ImageOps.exif_transpose(picture, in_place=True)
        picture = _in_mode(picture, "L" if form.colors == "grey" else "RGB")
        if picture.size != form.size:
            picture = _FITS[form.fit](picture, form.size, Image.Resampling.BILINEAR)
        pixels = np.atleast_3d(np.asarray(picture))
        if form.colors != "grey":
            pixels = np.broadcast_to(pixels, (*pixels.shape[:2], 3))
        pixels = (pixels[..., ::-1] if form.colors == "bgr" else pixels) * form.scale + form.offset
        pixels = pixels if form.slot.dtype.kind == "f" else pixels.round()
        pixels = pixels.transpose(2, 0, 1) if form.channels_first else pixels
        return np.asarray(pixels).reshape(form.slot.shape)


def _opened(value: Any) -> Image.Image:
    """Only its header has been read."""
    content = value.encode() if isinstance(value, str) else value
    if not isinstance(content, bytes):
        raise UnidentifiedImageError
    # A PNM of text is all letters and digits too.
    if (text := _BASE64.fullmatch(content)) and not re.match(rb"P[1-6]\s", content):
        content = binascii.a2b_base64(text[1].translate(_FROM_URL_SAFE) + b"==")
    picture = Image.open(BytesIO(content), formats=_FORMATS)
    if picture.width * picture.height > MAX_PIXELS:
        raise Image.DecompressionBombError
    return picture


def _in_mode(picture: Image.Image, mode: str) -> Image.Image:
    """Grey of 16 bits stays finer than 8, as floats of 0 to 255. Pillow would cut it off at 255."""
    if picture.mode.startswith(("I", "F")):
        pixels = np.asarray(picture)
        if picture.mode == "F" or pixels.min() < 0 or pixels.max() > 65_535:
            raise ValueError("its pixels are not whole numbers of 8 or 16 bits")
        return Image.fromarray(pixels.astype(np.float32) / 257)
    if picture.has_transparency_data:
        white = Image.new("RGBA", picture.size, "white")
        picture = Image.alpha_composite(white, picture.convert("RGBA"))
    return picture if picture.mode == mode else picture.convert(mode)


def _why(error: Exception) -> str:
    if isinstance(error, UnidentifiedImageError | binascii.Error):
        return _NO_PICTURE
    if isinstance(error, Image.DecompressionBombError):
        return _TOO_LARGE
    return f"the picture cannot be decoded: {error}"
