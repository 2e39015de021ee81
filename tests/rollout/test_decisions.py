"""What an edge decides about an edit, with no process and no server."""

from pathlib import Path

import pytest

from edge.rollout.needs import files_read_at_start, filter_config, own_lookups, settings_in_use
from edge.rollout.pacing import PollPace
from edge.rollout.refusals import (
    config_problems,
    cut_short,
    deafened,
    lost_source,
    told,
    unsafe_edit,
)
from edge.rollout.versions import (
    ROLLOUT_STATE,
    ConfigVersion,
    EdgeIdentity,
    RefusedEdit,
    RolloutState,
)
from models.config.document import Document
from models.config.loader import Role, load_document
from models.problems import combined, refusal_among
from models.raw import SHIPMENT, EdgeHealth
from models.versioned import Codec

CONFIG = """
name: fleet
edge: {id: a, silent_after: 2m}
kafka: {partitions: 2}
sources:
  own: {type: http, listen: 5005}
  sifted: {type: tcp, listen: 5006}
  far: {type: tcp, listen: 5007, edges: [b]}
lookups:
  limits: {file: limits.csv, key: id}
feeds:
  plain: {from: own, key: id}
  few: {from: sifted, enrich: {l: {lookup: limits, by: id}}, edge_filter: temp > l.max}
rules:
  warm: {from: plain, when: temp > 8}
sinks:
  tell: {type: http, from: warm, url: "http://127.0.0.1:1"}
"""
OLD, NEW = ConfigVersion(b"old"), ConfigVersion(b"new", {"m.onnx": "ab"})


def load(text):
    return load_document(Document.parse(text, Path("/etc/hw/headwater.yaml")), Role.EDGE)


@pytest.mark.parametrize(
    ("old", "new", "restarts"),
    [
        ("temp > 8", "temp > 9", False),
        ("5007", "5008", False),
        ("2m", "3m", False),
        ("partitions: 2", "partitions: 4", False),
        ("name: fleet", "name: fleet  # Ours.", False),
        ("listen: 5005", "listen: '127.0.0.1:5005', edges: [a, b]", False),
        ("temp > 8", "\"meta.attributes['http.header.x']\"", True),
        ("temp > 8", "meta.topic", True),
        ("own", "mine", True),
        ("5005", "5009", True),
        ("[b]", "[a]", True),
        ("l.max", "l.min", True),
        ("limits.csv", "other.csv", True),
        ("from: warm,", "from: warm, run_on: edge,", True),
        ("partitions: 2", "servers: 'elsewhere:1'", True),
    ],
)
def test_only_an_edit_of_what_the_edge_uses_restarts_it(old, new, restarts):
    edited = load(CONFIG.replace(old, new))
    assert (settings_in_use(edited) != settings_in_use(load(CONFIG))) == restarts


SHARED = """
edge: {id: a}
plugins: [mine.py]
schedules: {nights: {hours: ["00:00-06:00"]}, days: {hours: ["07:00-19:00"]}}
sources:
  doors: {type: http, listen: 5005, edges: [a]}
  tills: {type: file, path: tills, edges: [a]}
  cams: {type: tcp, listen: 5007, edges: [b]}
lookups:
  limits: {file: limits.csv, key: id}
  zones: {file: zones.csv, key: id}
feeds:
  door: {from: doors, key: id, enrich: {l: {lookup: limits, by: id}}}
  till: {from: tills, format: csv, set: {net: gross / 1.2}}
  cam: {from: cams, enrich: {z: {lookup: zones, by: id}}, edge_filter: z.watched}
rules:
  ajar: {from: door, when: open, for: 2m, during: nights}
  gone: {from: door, silent_for: 1h}
  rich: {from: till, when: net > 100, during: days}
sinks:
  buzzer: {type: http, from: ajar, run_on: edge, url: "http://127.0.0.1:1"}
  office: {type: http, from: rich, url: "http://127.0.0.1:2"}
"""


@pytest.mark.parametrize(
    ("old", "new", "changed"),
    [
        ("net > 100", "net > 200", []),
        ("1.2", "1.25", []),
        ("07:00", "08:00", []),
        ("127.0.0.1:2", "127.0.0.1:3", []),
        ("z.watched", "not z.watched", []),
        ("zones.csv", "areas.csv", []),
        ("rules:", "rules:\n  new: {from: door, changed: open}", []),
        ("format: csv", "format: json", ["formats"]),
        ("2m", "3m", ["alarms"]),
        ("06:00", "05:00", ["alarms"]),
        ("1h", "2h", ["alarms"]),  # It is the feed's `stale_after`.
        ("limits.csv", "other.csv", ["alarms"]),
        ("127.0.0.1:1", "127.0.0.1:3", ["alarms"]),
        ("{id: a}", "{id: a, uplink: {url: 'http://127.0.0.1:9'}}", ["uplink", "edge"]),
        ("format: csv", "format: csv, edge_filter: net > 0", ["filters"]),
    ],
)
def test_an_edge_with_alarms_restarts_only_for_its_own_parts(old, new, changed):
    before, after = (settings_in_use(load(it)) for it in (SHARED, SHARED.replace(old, new)))
    assert [name for name in before if before[name] != after[name]] == changed


def test_an_edge_needs_nothing_of_another_edges_filter():
    plain = load(SHARED.replace("run_on: edge, ", "")).config
    assert (filter_config(plain), files_read_at_start(plain), own_lookups(plain)) == (None, [], [])
    filtering = load(SHARED.replace("id: a", "id: b")).config
    assert (list(filter_config(filtering).feeds), own_lookups(filtering)) == (["cam"], ["zones"])


@pytest.mark.parametrize(
    ("source", "edges", "has_another", "why"),
    [
        ("http, listen: 1", "shop8", True, "did you mean 'shop-8'?"),
        ("http, listen: 1", "Shpo_08", True, "did you mean 'shop-8'?"),
        ("http, listen: 1", "shop-8, shop8", True, None),
        ("http, listen: 1", "shop-9", True, None),
        ("http, listen: 1", "shop-9", False, "no source"),
        ("mqtt, url: 'mqtt://192.168.1.5', topics: t", "hop-8", False, "no source"),
        ("mqtt, url: 'mqtt://broker.example', topics: t", "shop-9", False, None),
    ],
)
def test_a_slip_in_edges_is_refused_and_a_handover_is_not(source, edges, has_another, why):
    def config(names):
        text = (
            f"edge: {{id: shop-8}}\nsources:\n  s: {{type: {source}, edges: [shop-7, {names}]}}\n"
        )
        return load(text + "  t: {type: tcp, listen: 2}" * has_another).config

    found = deafened(config(edges), config("shop-8"))
    assert why in found if why else found is None


def test_an_upload_that_has_stalled_is_told_from_an_edit():
    whole = CONFIG.encode()
    ends = range(2, len(whole) - 1)
    assert all(cut_short(whole[:end], whole) for end in ends if whole[end - 1] != ord("\n"))
    assert all(cut_short(whole[:end], whole + b"...\n") for end in ends)
    without_sinks = whole[: whole.index(b"sinks")]
    for edited in (without_sinks, whole.replace(b"5005", b"80").strip(), whole + b"inhibit: []"):
        assert cut_short(edited, whole) is None
        assert cut_short(marked := edited + b"\r\n...\r\n", whole + b"...") is None
        assert load(marked.decode()).config.sources


@pytest.mark.parametrize(
    ("edited", "why"),
    [
        ("", "it has no sources"),
        (CONFIG[: CONFIG.index("sources")], "it has no sources"),
        (CONFIG.replace("name: fleet", "name: other"), "it changes `name`"),
        (CONFIG.replace("id: a", "id: b"), "it changes `edge.id`"),
        (CONFIG.replace("id: a", "id: a, spool: {path: b.db}"), "it changes `edge.spool.path`"),
        (CONFIG.replace("id: a", "id: a, spool: {path: /etc/hw/spool.db, max_size: 2GB}"), None),
        (CONFIG.replace("  own:", "  mine:"), "the feed plain reads own"),
    ],
)
def test_an_edit_that_would_strand_messages_is_refused(edited, why):
    identity, config = EdgeIdentity.of(load(CONFIG).config), load(edited).config
    found = unsafe_edit(config, identity, "restart") or lost_source(config, ["own", "sifted"])
    assert found.startswith(why) if why else found is None


def test_a_reason_leaves_the_device_short_and_without_its_secrets_or_its_folders():
    why = "/s/site.yaml:3: 'hunter2' is no port\nno /s/config-copies/1f/2/staged/a/b.csv"
    environ = {"KEY": "hunter2", "N": "3", "UNUSED": "port"}
    said = told(why, b"a: {${KEY} ${N}", Path("/s/site.yaml"), environ)
    assert said == "site.yaml:3: '${KEY}' is no port | no a/b.csv"
    assert len(told("x" * 9000, b"", Path("a.yaml"))) < 510


def test_the_refusals_of_a_fleet_are_one_problem():
    refusal = RefusedEdit("3fa9", "it is wrong")
    held = [it for number in range(20) for it in config_problems(f"e{number}", refusal, None)]
    (problem,) = combined(held).values()
    assert "3fa9 is refused" in problem.message and "20 edges, such as e0, e1" in problem.message
    assert refusal_among(config_problems("e", None, "host: cannot connect")) is None


def test_a_heartbeat_of_an_earlier_release_has_no_config():
    health = {"version": "0.1.0", "spool_bytes": 1}
    shipment = ["e", 1, 0, [[2, 0, 5000, {}, health]], 0, True, {}, {}]
    (beat,) = SHIPMENT.decode(Codec("old", list).encode(shipment)).entries
    assert beat.health == EdgeHealth("0.1.0", 1, config=None)


def after_a_power_cut(state):
    return ROLLOUT_STATE.decode(ROLLOUT_STATE.encode(state.for_the_disk()))


def test_a_power_cut_during_a_trial_leaves_the_last_good_version_and_the_reason():
    state = RolloutState(OLD, trial=NEW)
    assert state.start() == NEW
    found = after_a_power_cut(state)
    assert (found.start(), found.refusal.fingerprint) == (OLD, NEW.fingerprint)
    assert (state.trial, state.refusal) == (NEW, None)


def test_a_version_on_probation_outlasts_two_power_cuts_and_not_a_third():
    state, started = RolloutState(OLD, trial=NEW), []
    state.pass_trial()
    for _ in range(3):
        state = after_a_power_cut(state)
        started.append(state.start())
    assert started == [NEW, NEW, OLD]
    assert "3 times" in state.refusal.why


def test_with_nothing_to_go_back_to_a_failing_edge_asks_before_it_starts():
    state = RolloutState(OLD, trial=NEW)
    state.pass_trial()
    state.pass_probation()
    assert not state.is_stranded
    assert not state.go_back("it crashed")
    assert (state.is_stranded, state.good, state.refusal) == (True, NEW, None)


@pytest.mark.parametrize("config_bytes", [600, 2500, 30_000])
@pytest.mark.parametrize("files", [[], [600], [600, 600, 600, 5 * 10**7]])
def test_polls_stay_in_budget_whatever_they_cost(config_bytes, files):
    pace = PollPace()
    pace.polled(config_bytes, len(files))
    waits = [pace.next_s() for _ in range(5000)]
    rate = config_bytes * len(waits) / sum(waits)
    rate += sum(size / max(pace.rest_s(size), pace.mean_s) for size in files)
    assert rate * 86_400 < 3e6
    assert max(waits) < 60 or config_bytes > 600
    assert len({int(pace.first_s()) for _ in range(500)}) > 35
