"""Runs `init` in this process, and then the other commands on what it wrote."""

import base64
import json
from pathlib import Path

from click.testing import CliRunner
from ruamel.yaml import YAML

from app.cli import main
from models.times import format_time, parse_time

START = parse_time("2026-03-02T10:00:00Z")
EPOCH = START // 1000
CAPTURE = "heard.jsonl"


def headwater(*arguments, **options):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False, **options)


def at(seconds):
    return format_time(START + round(seconds * 1000))


def heard(seconds, topic, payload, retained=False, **more):
    """A line of a capture."""
    line = {"topic": topic, "received": at(seconds), **more}
    if retained:
        line["attributes"] = {"mqtt.retained": "true"}
    if isinstance(payload, bytes):
        return line | {"payload_base64": base64.b64encode(payload).decode()}
    return line | {"payload": payload if isinstance(payload, str) else json.dumps(payload)}


def run_init(given, *options):
    if isinstance(given, list):
        given = {CAPTURE: "".join(json.dumps(line) + "\n" for line in given)}
    for name, content in given.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    result = headwater("init", *given, "--force", *options)
    assert result.exit_code == 0, result.output
    return Written(result.output, list(given))


class Written:
    """A config that has passed `check` and its own tests."""

    def __init__(self, output, files):
        self.output, self.files = output, files
        self.text = Path("headwater.yaml").read_text()
        self.config = YAML(typ="safe").load(self.text)
        self.feeds, self.rules = self.config["feeds"], self.config["rules"] or {}
        self.doubts = output.partition("Unsure of:")[2].partition("\nWrote")[0]
        assert self.text.count("# UNSURE:") == self.doubts.count("\n- ")
        checked = headwater("check", "-c", "headwater.yaml")
        assert (checked.exit_code, checked.stdout) == (0, ""), checked.output
        if "headwater test" in output:
            tested = headwater("test", "-c", "headwater.yaml")
            assert tested.exit_code == 0, tested.output

    @property
    def feed(self):
        (only,) = self.feeds.values()
        return only

    @property
    def limits(self):
        return {it["from"]: it["silent_for"] for it in self.rules.values() if "silent_for" in it}

    def outputs(self):
        """Of `eval`, with each file given to each feed that reads a source."""
        names = [name for name, feed in self.feeds.items() if "format" in feed]
        inputs = [f"{name}={file}" for name in names for file in self.files]
        result = headwater("eval", "-c", "headwater.yaml", "--readings", *inputs)
        assert result.exit_code == 0, result.stdout
        return [json.loads(line) for line in result.stdout.split("\n")[:-1]]

    def readings(self, *fields, feed=None):
        """The key, the time and these fields of each."""
        found = [it for it in self.outputs() if it["type"] == "reading"]
        assert not [it for it in found if it["flags"]]
        return [
            (it["key"], it["time"], *(it["data"][name] for name in fields))
            for it in found
            if feed in (None, it["feed"])
        ]
