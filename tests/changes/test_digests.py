"""The digests in NAME.configs are stored, so a later release must work out the same ones.

If one changed, the first edit after an upgrade would rebuild rules that nobody had touched, and
would miss a plain rename.
"""

from app.changes.parts import Succession
from app.project import load_project
from models.config.loader import Role
from tests.support.processes import write_yaml

CONFIG = {
    "schedules": {"shop": {"hours": "08:00-18:00"}},
    "sources": {"probes": {"type": "tcp", "listen": "127.0.0.1:1"}},
    "feeds": {"fridge": {"from": "probes", "key": "id", "fields": {"id": "str", "temp": "float"}}},
    "rules": {
        "warm": {"from": "fridge", "when": "temp > 8", "for": "5m"},
        "quiet": {"from": "fridge", "silent_for": "10m", "during": "shop"},
        "hourly": {"from": "fridge", "window": {"tumbling": "1h"}, "compute": {"t": "mean(temp)"}},
        "all": {"from": "hourly", "by": "'all'", "window": {"sliding": "1d"}},
    },
}


def parts_of(file, config):
    return Succession(load_project(write_yaml(file, config), Role.ALL), None, 0).parts


def test_the_order_of_keys_is_no_edit(tmp_path):
    fields = {"fields": {"temp": "float", "id": "str"}}
    reordered = CONFIG | {"feeds": {"fridge": CONFIG["feeds"]["fridge"] | fields}}
    one, other = (
        parts_of(tmp_path / "h.yaml", each).feed["fridge"] for each in (CONFIG, reordered)
    )
    assert one.settings == other.settings


def test_an_unchanged_config_has_the_digests_that_it_had(tmp_path):
    parts = parts_of(tmp_path / "h.yaml", CONFIG)
    feed = parts.feed["fridge"]
    found = {name: [it.settings, it.meaning, *it.copies] for name, it in parts.rule.items()}
    found |= {"fridge": [feed.settings, feed.keying], "probes": [parts.source["probes"].settings]}
    assert found == {
        "warm": ["c2dcc2d1ad85a5f69dc8", "3b2d1f9afe96cfa08d18"],
        "quiet": ["93777b6b572075905b45", "348d6bea13cac4a4ac90"],
        "hourly": ["9a58580ce098435173fd", "bbf95a67bd53bd6ebeb1"],
        "all": ["c6e3adb02b3f6f320c62", "e39fd54a549c74e3d76b", "d7bd131466c783b6a87a"],
        "fridge": ["2e6f255f3db0da86fd29", "333a0e9760f8ef68c3bc"],
        "probes": ["4a82a3bb28d3ebe8156c"],
    }
