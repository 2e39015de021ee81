"""An installation whose config a test edits, under a real worker."""

import json

import pytest
from click.testing import CliRunner

from app.cli import main
from tests.support.processes import get_json, json_lines
from tests.support.sinks import wait_until_committed
from tests.support.topics import create_topic, produce


class Site:
    def __init__(self, write_config, processes, kafka, name, web):
        self.name, self.worker, self.file = name, None, None
        self._write, self._processes, self._kafka, self._web = write_config, processes, kafka, web

    def run(self, tree):
        """Stop the worker, and start it with this config."""
        self.stop()
        self.file = self._write(tree)
        self.worker = self._processes.worker(self.file).wait_ready(self._web)
        return self

    def stop(self):
        if self.worker and self.worker.running:
            self.worker.stop()

    def restart(self):
        """With kill -9."""
        self.worker.restart().wait_ready(self._web)

    def send(self, **temperatures):
        messages = [(key, json.dumps({"id": key, "temp": t})) for key, t in temperatures.items()]
        produce(self._kafka, f"{self.name}.in", messages)

    def wait_until_committed(self, sink, topic):
        wait_until_committed(self._kafka, self.name, sink, topic)

    def api(self, path):
        return get_json(self._web, f"/api/{path}")

    def command(self, *arguments):
        """It runs in this process, which has loaded the libraries already."""
        words = [*map(str, arguments), "-c", str(self.file)]
        done = CliRunner().invoke(main, words, catch_exceptions=False)
        assert done.exit_code in (0, 1), done.stderr
        return json_lines(done.stdout)

    def plan(self, tree):
        """By name, the notes on each part."""
        changes = self.command("plan", self._write(tree, "next.yaml"), "--json")
        return {change["name"]: "; ".join(change["notes"]) for change in changes}


@pytest.fixture
def site(write_config, processes, kafka, name, web):
    create_topic(kafka, f"{name}.in")
    return Site(write_config, processes, kafka, name, web)


@pytest.fixture
def shop(name):
    """`shop(sinks, feed=NAME, rule=NAME)` gives a config."""

    def tree(sinks, feed="fridge", rule="warm", **fields):
        fields = {"id": "str", "temp": "float"} | fields
        return {
            "sources": {"in": {"type": "kafka", "topic": f"{name}.in"}},
            "feeds": {feed: {"from": "in", "format": "json", "key": "id", "fields": fields}},
            "rules": {
                rule: {"from": feed, "when": "temp > 8"},
                "hot": {"from": feed, "when": "temp > 20"},
            },
            "sinks": sinks,
        }

    return tree
