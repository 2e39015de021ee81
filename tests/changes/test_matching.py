"""Which running part each part of an edited config is taken to be."""

import pytest

from app.changes.matching import Matcher
from models.history import Part

DAY = 86_400_000


def edit(running, wanted, *, kind="rule", removed=None, now=DAY):
    """`wanted` has each name's settings, or those and its `was`."""
    pairs = {name: it if isinstance(it, tuple) else (it, None) for name, it in wanted.items()}
    was = {name: pair[1] for name, pair in pairs.items()}
    matcher = Matcher(kind, was, running, removed or {}, number=2, now=now, retention=30 * DAY)
    matcher.parts = {
        name: matcher.identify(name, Part(id=name, type="when", inputs=["f"], settings=settings))
        for name, (settings, _) in pairs.items()
    }
    matcher.ids = {name: part.id for name, part in matcher.parts.items()}
    return matcher


def running(**settings):
    return edit(None, settings).parts


def test_a_plain_rename_keeps_its_id_through_further_ones_and_back():
    parts = running(a="x", other="y")
    for name in ("b", "c", "a"):
        parts = edit(parts, {name: "x", "other": "y"}).parts
        assert parts[name].id == "a"
    assert set(parts["a"].former) == {"b", "c"}


def test_was_carries_an_edited_part_over_and_may_stay_or_go():
    parts = edit(running(a="x"), {"b": ("y", "a")}).parts
    for wanted in ({"b": ("z", "a")}, {"b": "z"}, {"c": ("z", "a")}):
        found = edit(parts, wanted)
        assert (list(found.ids.values()), found.refusals, found.gone) == (["a"], {}, {})


def test_was_comes_before_a_likeness():
    assert edit(running(a="x"), {"copy": "x", "b": ("y", "a")}).ids == {"copy": "copy", "b": "a"}


def test_a_new_installation_takes_was_for_the_id():
    assert edit(None, {"b": ("x", "a")}).ids == {"b": "a"}


def test_a_part_that_is_renamed_and_edited_is_a_suspect_unless_it_says_that_it_is_new():
    assert edit(running(a="x"), {"b": "y"}).suspects() == {"b": ["a"]}
    assert edit(running(a="x", b="x"), {"c": "x"}).suspects() == {"c": ["a", "b"]}
    assert edit({"a": Part(id="a")}, {"b": "y"}).suspects() == {"b": ["a"]}
    found = edit(running(a="x"), {"b": ("x", False)})
    assert (found.suspects(), found.ids, list(found.gone)) == ({}, {"b": "b"}, ["a"])


@pytest.mark.parametrize(
    ("wanted", "words"),
    [
        ({"b": ("x", "wamr"), "other": "y"}, "warm"),
        ({"b": ("x", "warm"), "warm": "z", "other": "y"}, "still in the config"),
        ({"b": ("x", "warm"), "c": ("x", "warm"), "other": "y"}, "was warm too"),
        ({"other": ("x", "warm")}, "running already"),
        ({"other": ("x", "warm"), "warm": ("y", "other")}, "running already"),
    ],
)
def test_a_was_that_cannot_be_is_refused_with_the_way_out(wanted, words):
    assert words in "".join(edit(running(warm="x", other="y"), wanted).refusals.values())


def test_a_former_name_is_free_once_what_was_stored_under_it_is_gone():
    parts = edit(running(a="x"), {"b": "x"}).parts
    assert "choose another name" in edit(parts, {"b": "x", "a": "y"}).refusals["a"]
    later = edit(parts, {"b": "x", "a": "y"}, now=40 * DAY)
    assert (later.refusals, later.ids, later.parts["b"].former) == ({}, {"b": "a", "a": "a.2"}, {})


@pytest.mark.parametrize(("kind", "id_"), [("rule", "a.2"), ("sink", "a")])
def test_what_is_added_again_resumes_unless_it_is_a_rule(kind, id_):
    assert edit({}, {"a": "x"}, kind=kind, removed=running(a="x")).ids == {"a": id_}
