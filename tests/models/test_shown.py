from datetime import UTC

from hypothesis import given
from hypothesis import strategies as st

from models.blocks import Block
from models.outputs import to_json
from models.readings import NO_META, Reading
from models.shown import json_texts, public_members

TIMES = st.integers(-(2**45), 2**47)
VALUES = st.recursive(
    st.one_of(st.none(), st.booleans(), st.integers(), st.floats(), st.text(), st.binary())
    | st.datetimes(timezones=st.just(UTC)),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(), inner, max_size=2),
    max_leaves=3,
)


def readings_with(names):
    each = st.builds(
        Reading,
        st.just("fridge"),
        st.text(),
        TIMES,
        st.tuples(*[VALUES] * len(names)).map(lambda row: dict(zip(names, row, strict=True))),
        st.just(NO_META),
        st.sampled_from([(), ("clock", "invalid:temp")]),
        st.none() | TIMES,
        st.none(),
    )
    return st.lists(each, min_size=1, max_size=4)


@given(st.lists(st.text(), max_size=3, unique=True).flatmap(readings_with))
def test_a_block_is_shown_as_its_readings_are(readings):
    block = Block.of(readings, range(len(readings)))
    assert json_texts(public_members(block), len(block)) == list(map(to_json, readings))
