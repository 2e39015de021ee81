"""Packs keep their items and their order, however they are cut and stored."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from models.columns import coded
from models.packs import Pack
from models.readings import Beat, Meta, Reading, Retire
from models.stored_packs import PACK
from models.times import to_datetime
from models.versioned import NewerFormat, UnreadableRecord

seeded = settings(max_examples=100, deadline=None, derandomize=True, database=None)

VALUES = st.sampled_from([None, 0, -0.0, 1.0, True, "a", b"a", to_datetime(5), {"n": 1}, [1]])
METAS = st.builds(
    Meta,
    st.sampled_from("ef"),
    st.just("s"),
    st.integers(0, 1),
    st.just(0),
    tags=st.sampled_from([None, {"a": "b"}]),
)
READINGS = st.builds(
    Reading,
    st.sampled_from("fg"),
    st.sampled_from("ab"),
    st.integers(0, 3),
    st.fixed_dictionaries({"x": VALUES}) | st.just({}),
    METAS,
    st.sampled_from([(), (), ("clock",)]),
    st.sampled_from([None, 4]),
    st.sampled_from([None, None, "site"]),
)
ITEMS = st.lists(
    READINGS | READINGS | st.sampled_from([Beat("e", 1, 2, {}), Retire("a", 1)]), max_size=30
)


@pytest.mark.parametrize("version", [1, 2])
@seeded
@given(ITEMS)
def test_both_versions_give_back_every_item_in_order(version, items):
    pack = Pack.of(items)
    for block in pack.blocks:
        block.keys = coded(block.keys)
    stored = PACK.encode(pack, version)
    assert stored[0] == (version if pack.blocks else 1)
    assert repr(list(PACK.decode(stored))) == repr(items)
    singly = PACK.decode(stored).of_key("a")
    assert list(singly) == [it for it in items if not isinstance(it, Reading) or it.key == "a"]


@seeded
@given(ITEMS, st.dictionaries(st.integers(0, 29), st.lists(READINGS, max_size=3), max_size=4))
def test_splicing_replaces_just_those_items(items, edits):
    edits = {place: new for place, new in edits.items() if place < len(items)}
    expected = [each for place, item in enumerate(items) for each in edits.get(place, [item])]
    spliced, old_places = Pack.of(items).spliced(edits)
    assert list(spliced) == expected
    assert list(old_places.values()) == [n for n in range(len(items)) for _ in edits.get(n, [0])]


def test_what_is_damaged_or_newer_is_told_apart():
    stored = PACK.encode(Pack.of([Reading("f", "a", 0, {}, Meta("e", "s", 0, 0))]))
    with pytest.raises(UnreadableRecord):
        PACK.decode(stored[:-3])
    with pytest.raises(NewerFormat, match="version 3, and this release reads 2"):
        PACK.decode(b"\3" + stored[1:])


SAMPLE = [
    *(
        Reading("f", "ab"[n % 2], n, {"n": n, "at": to_datetime(5)}, Meta("e", "s", 7, 8, offset=n))
        for n in range(4)
    ),
    Beat("e", 9, 5, {"s": 5}),
]
# It has a column of every form, and one that serves twice.
FIRST_WRITTEN = (
    "0228b52ffd2090810400939d940001020382a676616c75657392a161a162a5636f646573c4040001000180919091"
    "c091c08091d7ff01312d000000000091a16591a1739107910894000102039196a16604c09600010203040582a16e"
    "06a261740785a46564676508a6736f7572636509a872656365697665640aa8696e6765737465640ba66f66667365"
    "740c9192049601a165090581a17305c2"
)


def test_version_2_reads_as_it_was_first_written():
    assert list(PACK.decode(bytes.fromhex(FIRST_WRITTEN))) == SAMPLE
