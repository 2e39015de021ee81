"""The tutorial, followed as it is written, but on this test's own ports."""

import re

from tests.support import needs, wait_for
from tests.support.needs import ROOT
from tests.support.processes import PROGRAMS

BLOCKS = re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.DOTALL)
EXAMPLE_ID, EXAMPLE_TIME = "8d10bb", "2027-01-04 09:20:11"


def shows(expected, printed):
    """Whether each expected line is there, in order. An ellipsis stands for any text."""
    general = re.sub(rf"{EXAMPLE_ID}\w*|{EXAMPLE_TIME}", "…", expected)
    parts = [re.escape(part.strip()) for part in re.split(r"[…\n]", general) if part.strip()]
    return re.search(".*".join(parts), " ".join(printed.split()))


def test_a_reader_sees_what_the_tutorial_shows(processes, write_config, mosquitto, web, tmp_path):
    config_text, tests_text = (text for kind, text in BLOCKS if kind == "yaml")
    config_text = config_text.replace("127.0.0.1:1883", mosquitto.address)
    config = write_config(config_text.replace("name: fridges\n", ""))
    (tmp_path / "headwater.test.yaml").write_text(tests_text)
    pager = processes.spawn(needs("mosquitto_sub"), "-p", mosquitto.port, "-t", "pages")
    edge, worker = processes.edge(config), processes.worker(config)
    edge.wait_for_output("is ready")
    worker.wait_ready(web)

    def printed_by(line):
        if paged := re.search(r"Alert (\w{6})", pager.output()):
            line = line.replace(EXAMPLE_ID, paged[1])
        line = line.replace("mosquitto_pub", f"{needs('mosquitto_pub')} -p {mosquitto.port}")
        line = re.sub("^headwater", str(PROGRAMS / "headwater"), line)
        # In a terminal, since the commands print JSON into a pipe.
        terminal = {"TERM": "xterm", "COLUMNS": "200"}
        command = processes.spawn(needs("script"), "-qec", line, "/dev/null", env=terminal)
        assert command.wait() == int(" dead " in line)  # It says so when a letter waits.
        return re.sub(r"\x1b\[[\d;?]*\w", "", command.output())

    for kind, text in BLOCKS:
        if kind == "text":
            wait_for(lambda text=text: shows(text, pager.output()))
        for step in re.findall(r"^\$ (.*)\n([^$]*)", text, re.MULTILINE):
            wait_for(lambda step=step: shows(step[1], printed_by(step[0])))
