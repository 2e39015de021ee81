"""Trains the examples' models again, on what their simulated devices send.

python -m scripts.example_models [FOLDER]
"""

import subprocess
import sys
import tempfile
from io import BytesIO
from pathlib import Path

import numpy as np
from onnx import helper
from PIL import Image
from skl2onnx import to_onnx
from sklearn.linear_model import LogisticRegression

from app.demo.local.example import EXAMPLES_FOLDER
from app.demo.simulate.scenarios import breakout_garden, scoring
from app.demo.simulate.script import Moment

START = 1_767_225_600
WIDTH, HEIGHT = 16, 12
HEALTHY = "SELECT amps, vibration FROM pump WHERE id != 'pump-2'"


def train_pumps(file: Path) -> None:
    """As the example's own comment says to, with a file of readings in place of Kafka's history."""
    sent = (each for second in range(600) for each in scoring.messages(Moment(START, second)))
    with tempfile.TemporaryDirectory() as folder:
        readings = Path(folder, "pump.json")
        readings.write_text("\n".join(each.text for each in sent))
        query = [sys.executable, "-m", "app", "query", "--csv", HEALTHY, f"pump=json:{readings}"]
        table = subprocess.run(query, stdout=subprocess.PIPE, check=True).stdout
    train = [sys.executable, EXAMPLES_FOLDER / "scoring/train.py", file]
    subprocess.run(train, input=table, check=True)


def train_garden(file: Path) -> None:
    """A logistic regression on the pixels. It knows the simulator's figure, and no real person."""
    has_person = [second % 2 for second in range(240)]
    pictures = (breakout_garden.picture(Moment(START, n), it) for n, it in enumerate(has_person))
    small = (Image.open(BytesIO(it)).resize((WIDTH, HEIGHT), Image.BILINEAR) for it in pictures)
    rows = np.array([np.ravel(each) / 255 for each in small], np.float32)
    classifier = LogisticRegression(C=10, max_iter=1000).fit(rows, has_person)
    model = to_onnx(classifier, rows[:1], name="visitors", target_opset=17)

    # It takes the picture whole, and says how, so that the config needs no options.
    shape = ["batch", HEIGHT, WIDTH, 3]
    model.graph.node.insert(0, helper.make_node("Flatten", ["picture"], ["X"]))
    model.graph.input[0].CopyFrom(helper.make_tensor_value_info("picture", 1, shape))
    model.graph.input[0].type.denotation = "IMAGE"
    stated = {"Image.BitmapPixelFormat": "Rgb8", "Image.NominalPixelRange": "Normalized_0_1"}
    helper.set_model_props(model, stated)
    model.doc_string = "A toy, trained only on the drawings of Headwater's simulator."
    file.write_bytes(model.SerializeToString())


if __name__ == "__main__":
    examples = Path(sys.argv[1]) if sys.argv[1:] else EXAMPLES_FOLDER
    train_pumps(examples / "scoring/healthy.onnx")
    train_garden(examples / "breakout-garden/visitors.onnx")
