"""A `model` step beside ONNX Runtime called directly, in CPU time. `bench.enrichment` runs it.

The step's cost is that of a feed with it, less that of the same feed without. The direct call is
given tensors that are ready, or for a picture does the usual three lines of Pillow and numpy.
"""

import json
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from skl2onnx import to_onnx
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression

from app.demo.local.example import EXAMPLES_FOLDER
from app.demo.simulate.scenarios.breakout_garden import picture
from app.demo.simulate.script import Moment
from feeds.enrich.references import References
from feeds.feedset import FeedSet
from feeds.memory.unique import Seen
from feeds.router import Messages, Router
from models.config import Config
from models.extensions import Extensions
from models.extras import require
from models.readings import Meta

FIELDS = list("abcdefgh")
ROUNDS = 5


def least_us(work: Callable[[], object], size: int, readings: int) -> float:
    """For each reading."""
    repeats, times = max(readings // size, 1), []
    for _ in range(ROUNDS):
        started = time.process_time()
        for _ in range(repeats):
            work()
        times.append(time.process_time() - started)
    return min(times) / repeats / size * 1e6


def routing(feed: dict[str, Any], payloads: list[bytes]) -> Callable[[], object]:
    sources = {"s": {"type": "kafka", "topic": "s"}}
    config = Config.model_validate({"sources": sources, "feeds": {"f": {"from": "s"} | feed}})
    feeds = FeedSet(config, Extensions())
    router, seen = Router(feeds, References(feeds)), Seen()
    messages = Messages.of([(each, Meta("bench", "s", 0, 0)) for each in payloads])
    (routed,) = router.route(messages, seen)
    assert sum(bool(each.data.get("m", True)) for each in routed.readings) == len(payloads)
    return lambda: list(router.route(messages, seen))


def session(file: Path) -> Any:
    onnxruntime = require("onnxruntime", "model")  # Not before `feeds` has stopped its telemetry.
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(file, options)


def line(
    name: str,
    feed: dict[str, Any],
    step: dict[str, Any],
    payloads: list[bytes],
    direct: Callable[[], object],
    readings: int,
) -> str:
    works = routing(feed, payloads), routing(feed | {"enrich": {"m": step}}, payloads), direct
    plain, whole, theirs = (least_us(each, len(payloads), readings) for each in works)
    return (
        f"model    {name:10}batches of {len(payloads):<5} {whole - plain:7.2f} us a reading, "
        f"directly {theirs:7.2f}; the rest of the feed {plain:7.2f}"
    )


def numbers(folder: Path, readings: int) -> Iterator[str]:
    rows = np.random.default_rng(1).normal(size=(1000, len(FIELDS))).astype(np.float32)
    payloads = [json.dumps(dict(zip(FIELDS, row.tolist(), strict=True))).encode() for row in rows]
    feed = {"fields": dict.fromkeys(FIELDS, "float")}
    classifiers = {"linear": LogisticRegression(), "forest": RandomForestClassifier(random_state=1)}
    for name, classifier in classifiers.items():
        classifier.fit(rows, rows[:, :3].argmax(axis=1))
        model = to_onnx(classifier, rows[:1], options={"zipmap": False})
        (file := folder / f"{name}.onnx").write_bytes(model.SerializeToString())
        for size in (1, 16, 1000):
            direct = partial(session(file).run, None, {"X": rows[:size]})
            step, count = {"model": file, "input": FIELDS}, min(readings, 200 * size)
            yield line(name, feed, step, payloads[:size], direct, count)


def pictures(readings: int) -> Iterator[str]:
    runtime = session(file := EXAMPLES_FOLDER / "breakout-garden/visitors.onnx")

    def direct(contents: list[bytes]) -> object:
        small = (Image.open(BytesIO(each)).resize((16, 12), Image.BILINEAR) for each in contents)
        return runtime.run(None, {"picture": np.array(list(map(np.asarray, small)), "f") / 255})

    for size in (1, 100):
        sent = [picture(Moment(0, n), bool(n % 2)) for n in range(size)]
        step = {"model": file, "input": "content"}
        yield line("picture", {"format": "raw"}, step, sent, partial(direct, sent), readings // 100)


def lines(readings: int) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        yield from numbers(Path(folder), readings)
    yield from pictures(readings)
