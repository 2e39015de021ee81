"""Mutes by label and for later, and the story that an incident keeps, through the commands."""

import json

import msgspec
import pytest
from click.testing import CliRunner

from agents.sinks.journal import sweep
from app.cli.alerts import command
from app.dashboard.store.errors import BadRequest
from app.dashboard.views.handling import Muting, new_mute
from models.actions import ACTION, Ack, Actions, Mute
from models.config import Config
from models.journal import Notified, journal_record, subject_of
from models.outputs import to_json
from models.times import HOUR_MS, format_time, now_ms
from models.versioned import Codec, UnreadableRecord
from tests.sinks.making import T0, alert
from tests.support.topics import create_topic, produce, read_topic


def muting(**asked):
    return new_mute(["warm"], msgspec.convert({"by": "ana"} | asked, Muting), T0)


def test_a_scheduled_mute_covers_only_its_labels_and_hours_and_replaces_no_other():
    actions = Actions()
    later = muting(labels={"site": "7"}, key="f*", until="2h", **{"from": "24h"})
    for mute in (later, muting(labels={"site": "7"}, key="f*", until="1h")):
        actions.apply(mute.id, mute)

    def muted(hours, key="f1", site=7):
        return bool(actions.mute("warm", key, T0 + hours * HOUR_MS, {"site": site}))

    assert [hours for hours in range(30) if muted(hours)] == [0, 24, 25]
    assert [muted(24, key="g1"), muted(24, site=8), muted(24, site=None)] == [False] * 3


@pytest.mark.parametrize("asked", [{"labels": {"site": "7"}}, {"from": "1h", "until": "1h"}])
def test_a_release_that_knows_only_plain_mutes_skips_the_others(asked):
    with pytest.raises(UnreadableRecord):
        Codec("action", Ack | Mute).decode(ACTION.encode(muting(**asked)))


@pytest.mark.parametrize(
    ("asked", "told"),
    [
        ({"key": "a", "from": "2h", "until": format_time(T0 + HOUR_MS)}, "not after the start"),
        ({"key": "a", "from": "tuesday"}, "write it like"),
        ({"from": "2h"}, "everything for ever"),
        ({"labels": {"site": ""}}, "a name and a value"),
    ],
)
def test_a_mistaken_schedule_is_refused(asked, told):
    with pytest.raises(BadRequest, match=told):
        muting(**asked)


def test_an_incident_keeps_all_that_was_done_about_it(write_config, kafka, name):
    inhibit = [{"while": "edge_silent", "hold": "warm", "same": "site"}]
    config = write_config({"rules": {"warm": {}}, "inhibit": inhibit})

    def run(*arguments):
        result = CliRunner().invoke(command, [*arguments, "-c", str(config), "--json"])
        assert result.exit_code == 0, result.exception
        return [json.loads(line) for line in result.stdout.splitlines()]

    def raise_alert(**fields):
        it = alert(**{"time": now_ms(), "labels": {"site": "S3"}} | fields)
        produce(kafka, f"{name}.alerts", [(it.key, to_json(it))])
        produce(kafka, f"{name}.open-alerts", [(it.id, to_json(it))])

    for topic in ("alerts", "open-alerts"):
        create_topic(kafka, f"{name}.{topic}")
    run("mute", "--key", "a", "--by", "old")
    run("unmute", "--key", "a")
    raise_alert(severity="warning")
    run("ack", "a1", "--by", "ana", "--why", "on my way")
    raise_alert(rose_from="warning")
    assert run("list")[0]["ack"] is None
    run("ack", "a1", "--by", "bob")
    assert run("list")[0]["ack"]["by"] == "bob"
    run("unack", "a1", "--by", "bob", "--why", "shift over")
    run("mute", "--label", "site=S4", "--by", "elsewhere")
    run("mute", "--label", "site=S3", "--from", "2h", "--for", "1h", "--by", "later")
    run("mute", "--label", "site=S3", "--by", "cat", "--why", "refit")
    assert run("list")[0]["mute"]["labels"] == {"site": "S3"}
    run("unmute", "--label", "site=S3", "--by", "dan")
    assert sorted(it["by"] for it in run("mutes")) == ["elsewhere", "later"]
    raise_alert(id="e1", key="edge-3", rule="edge_silent")

    [shown] = run("show", "a1")
    assert shown["inhibited_by"] == {
        "id": "e1",
        "rule": "edge_silent",
        "key": "edge-3",
        "until": None,
    }
    assert [(it["type"], it["by"], it["why"]) for it in shown["story"]] == [
        ("ack", "ana", "on my way"),
        ("ack", "bob", ""),
        ("unack", "bob", "shift over"),
        ("mute", "cat", "refit"),
        ("unmute", "dan", ""),
    ]


async def test_entries_go_a_retention_after_their_incident_has_ended(kafka, name):
    config = Config.model_validate({"name": name, "kafka": {"servers": kafka, "retention": "1h"}})
    for topic in ("journal", "open-alerts"):
        create_topic(kafka, f"{name}.{topic}", 1)
    sent = {"time": T0, "sink": "page", "about": "firing", "severity": "warning"}
    entries = [Notified(alert=incident, **sent) for incident in ("open", "over")]
    produce(kafka, f"{name}.journal", list(map(journal_record, entries)))
    produce(kafka, f"{name}.open-alerts", [("open", to_json(alert(id="open")))])

    kept = []
    for hours in (10, 11, 12):
        await sweep(config, T0 + hours * HOUR_MS)
        table = {it.key(): it.value() for it in read_topic(kafka, f"{name}.journal")}
        kept.append({subject_of(key) for key, value in table.items() if value})
    assert kept == [{"open", "over"}, {"open", "over"}, {"open"}]
