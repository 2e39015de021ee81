"""What a model is shown. The models here answer with their own input."""

import base64
import zlib

import numpy as np
import pytest
from PIL import Image

from tests.support.onnx_models import LIGHT, brightness, dense, echo, network, node, picture, tensor

COLOURS = np.array([[[255, 0, 0], [0, 255, 0]], [[0, 0, 255], [51, 102, 153]]], np.uint8)
GREYS = np.array([[0, 51], [102, 255]], np.uint8)
FIRST = COLOURS.transpose(2, 0, 1)
MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
BYTES = "pixels: [0, 255]"


@pytest.fixture
def shown(ask):
    def show(model, content, options=""):
        (answer,) = ask(model, f"input: content, gives: value, {options}", content)
        return answer["value"]

    return show


def flat(array):
    return pytest.approx(np.ravel(array).tolist(), abs=1e-4)


@pytest.mark.parametrize(
    ("model", "options", "expected"),
    [
        (echo(["N", 3, 2, 2]), "pixels: [0, 1]", FIRST / 255),
        (echo([1, 2, 2, 3]), "pixels: [-1, 1]", COLOURS / 127.5 - 1),
        (echo([3, 2, 2]), BYTES, FIRST),
        (echo(["N", 2, 2, 3]), "pixels: imagenet", (COLOURS / 255 - MEAN) / STD),
        (echo(["N", 2, 2, 3]), f"{BYTES}, mean: [1, 2, 3], std: 2", (COLOURS - [1, 2, 3]) / 2),
        (echo(["N", 2, 2, 3]), f"{BYTES}, colors: bgr", COLOURS[..., ::-1]),
        (echo(["N", 2, 2, 3], dtype=np.uint8), "", COLOURS),
        (echo(["N", 2, 2, 3], first=1 / 255), "", COLOURS / 255),
        (echo(["N", 12]), f"{BYTES}, size: 2, layout: nchw", FIRST),
        (echo(["N", 2, 2]), BYTES, [76, 150, 29, 93]),
        (dense(["N", 3, "H", "W"], np.eye(12)), f"{BYTES}, size: [2, 2]", FIRST),
        (dense([5, 3, 2, 2], np.eye(12)), BYTES, FIRST),
        (
            echo(
                ["N", 3, 2, 2],
                metadata={
                    "Image.BitmapPixelFormat": "Bgr8",
                    "image.nominalpixelrange": "Normalized_0_1",
                },
            ),
            "",
            FIRST[::-1] / 255,
        ),
        (
            dense(
                ["N", 3, "H", "W"],
                np.eye(12),
                metadata={"author": "Ultralytics", "task": "classify", "imgsz": "[2, 2]"},
            ),
            "",
            FIRST / 255,
        ),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_layout_colours_and_normalisation(shown, model, options, expected):
    assert shown(model, picture(COLOURS), options) == flat(expected)


def test_a_model_that_names_no_range_gets_zero_to_one_and_a_warning(shown, routing):
    model = echo(["N", 3, 2, 2])
    assert shown(model, picture(COLOURS), "") == flat(FIRST / 255)

    def warned(options):
        warnings = routing(model, f"input: content, gives: value, {options}").feeds.warnings
        return any("black and white" in warning.problem for warning in warnings)

    assert (warned(""), warned("pixels: [0, 1]")) == (True, False)


def test_denotations_settle_a_shape_that_could_be_either(shown, refusal):
    model, pixels = echo(["N", 3, 2, 3]), np.arange(18).reshape(3, 2, 3)
    assert "write `layout: nchw`" in refusal(model, f"input: content, {BYTES}")
    model.graph.input[0].type.tensor_type.shape.dim[3].denotation = "DATA_CHANNEL"
    assert shown(model, picture(pixels), BYTES) == flat(pixels)


@pytest.mark.parametrize(
    ("shape", "options", "words"),
    [
        (["N", 3, "H", "W"], BYTES, "as in `size: 224`"),
        (["N", 3, 2, 2], f"{BYTES}, size: 4", "pictures of 2 by 2 pixels"),
        (["N", 3, 2, 2], f"{BYTES}, layout: nhwc", "is not `nhwc`"),
        (["N", 3, 2, 2], f"{BYTES}, colors: grey", "has 3 channels"),
        (["N", 3, 2, 2], f"{BYTES}, mean: [1, 2]", "give one for each"),
        (["N", 3, 2, 2], "pixels: imagenet, std: 2", "has its own"),
        (["N", 4, 2, 2], BYTES, "neither one channel nor three"),
        (["N", 64], BYTES, "write `size: [8, 8]`"),
        (["N", 12], f"{BYTES}, size: 2", "the order of the colours"),
    ],
    ids=str,
)
def test_what_is_not_known_is_not_guessed(refusal, shape, options, words):
    assert words in refusal(echo(shape), f"input: content, gives: value, {options}")


def _turned():
    exif = Image.Exif()
    exif[0x0112] = 6  # To be seen upright, it is turned clockwise.
    return picture(np.rot90(GREYS), exif=exif)


def _with_clear_white():
    alpha = np.where(GREYS == 255, 0, 255)
    return picture(np.dstack([GREYS * (alpha > 0)] * 3 + [alpha]))


def _palette():
    image = Image.fromarray(np.array([[3, 2], [1, 0]], np.uint8)).convert("P")
    image.putpalette([level for level in (9, 102, 51, 0) for _ in range(3)])
    return picture(image, transparency=0)


SAME_PICTURES = {
    "rotated": _turned(),
    "alpha": _with_clear_white(),
    "palette": _palette(),
    "16 bits": picture(GREYS.astype(int) * 257, dtype=np.uint16),
    "16 bits, PGM": picture(GREYS.astype(int) * 257, "PPM", np.uint16),
    "PGM as text": b"P2\n2 2\n255\n0 51\n102 255\n",
    "CMYK": picture(Image.fromarray(GREYS).convert("CMYK"), "TIFF"),
    "WebP": picture(GREYS, "WEBP", lossless=True),
    "BMP": picture(GREYS, "BMP"),
    "GIF": picture(GREYS, "GIF"),
    "base64": base64.encodebytes(picture(GREYS)),
}


@pytest.mark.parametrize("name", SAME_PICTURES)
@pytest.mark.parametrize("channels", [1, 3])
def test_a_picture_is_the_same_however_it_is_saved(shown, name, channels):
    seen = shown(echo(["N", channels, 2, 2]), SAME_PICTURES[name], BYTES)
    assert seen == flat([GREYS] * channels)


def test_base64_text_in_json(ask):
    jpeg = picture(np.full((9, 9), 250), "JPEG")
    text = base64.b64encode(jpeg).decode()
    forms = (
        text,
        f"data:image/jpeg;base64,{text}",
        base64.urlsafe_b64encode(jpeg).decode().rstrip("="),
    )
    answers = ask(brightness(), "input: photo", *({"photo": each} for each in (*forms, "x", None)))
    assert [each and each["label"] for each in answers] == ["light"] * 3 + [None] * 2
    assert ask(brightness(), "input: blob", {"blob": text}) == answers[:1]


@pytest.mark.parametrize(
    ("fit", "top", "middle"), [("stretch", 255, 255), ("crop", 255, 255), ("pad", 0, 255)]
)
def test_a_wide_picture_is_stretched_cropped_or_padded(shown, fit, top, middle):
    wide = np.zeros((8, 16))
    wide[:, 4:12] = 255
    seen = np.reshape(shown(echo(["N", 1, 8, 8]), picture(wide), f"{BYTES}, fit: {fit}"), (8, 8))
    assert (seen[0, 4], seen[4, 4], seen[4, 0]) == (top, middle, 255 if fit == "crop" else 0)


def _claiming(side):
    header = b"IHDR" + side.to_bytes(4) * 2 + LIGHT[24:29]
    return LIGHT[:12] + header + zlib.crc32(header).to_bytes(4) + LIGHT[33:]


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"<html>404</html>", "it is not a JPEG, PNG"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "it is not a JPEG, PNG"),
        (LIGHT[:45], "cannot be decoded"),
        (_claiming(9000), "over 64,000,000 pixels"),
        (_claiming(11_000), "over 64,000,000 pixels"),
        (_claiming(90_000), "over 64,000,000 pixels"),
        (picture([[0.5]], "TIFF", np.float32), "not whole numbers"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_a_picture_that_cannot_be_read_is_flagged_and_sent_on(routing, content, reason):
    outcome = routing(brightness(), "input: content").send(LIGHT, content, LIGHT, topic="a.png")
    assert [each["m"] and each["m"]["label"] for each in outcome.data] == ["light", None, "light"]
    assert outcome.readings[1].flags[-2:] == ("missing:m", "unreadable:m")
    assert outcome.data[1]["content"] == content
    (problem,) = outcome.parts[-1].problems
    assert reason in problem.what and problem.examples == ("a.png at depot",)


def classifier(classes, first="Identity"):
    """Its first three scores are the means of a picture's colours, as it was given them."""
    nodes = [node(first, ["x"], ["taken"]), node("Conv", ["taken", "w"], ["maps"])]
    nodes.append(node("Flatten", ["maps"], ["y"]))
    weights = np.eye(classes, 3, dtype=np.float32)[..., None, None] * np.full((2, 2), 0.25, "f")
    return network(nodes, [tensor("x", ["N", 3, 2, 2])], [tensor("y", ["N", classes])], w=weights)


@pytest.mark.parametrize(
    ("model", "options", "guess"),
    [
        (classifier(1000), "", "imagenet"),
        (classifier(1000), "pixels: [0, 1]", None),
        (classifier(1000, first="Abs"), "", "[0, 1]"),
        (classifier(10), "", "[0, 1]"),
    ],
    ids=["ImageNet's", "told", "prepares its own input", "other classes"],
)
def test_only_a_classifier_like_imagenets_gets_its_numbers_unasked(
    shown, routing, model, options, guess
):
    pixel = np.array([51, 102, 153])
    expected = (pixel / 255 - MEAN) / STD if guess == "imagenet" else pixel / 255
    assert shown(model, picture([[pixel] * 2] * 2), options)[:3] == flat(expected)
    warnings = routing(model, f"input: content, gives: value, {options}").feeds.warnings
    told = [it.problem for it in warnings if "black and white" in it.problem]
    assert [f"`pixels: {guess}`" in each for each in told] == [True] * bool(guess)
