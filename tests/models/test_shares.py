from hypothesis import given
from hypothesis import strategies as st

from models.shares import PendingChanges

STEPS = st.tuples(
    st.sampled_from(["put", "delete", "commit"]), st.sampled_from("ab"), st.integers()
)


def pending_numbers():
    return PendingChanges(str.encode, lambda number: b"%d" % number)


@given(st.lists(STEPS))
def test_the_changes_rebuild_the_share(steps):
    pending, share, stored = pending_numbers(), {}, {}
    for step, key, value in [*steps, ("commit", "", 0)]:
        if step == "put":
            pending.put(key, value, is_new=key not in share)
            share[key] = value
        elif step == "delete" and key in share:
            pending.delete(key)
            del share[key]
        elif step == "commit":
            for name, piece in pending.take():
                if piece is None:
                    del stored[name.decode()]  # Only what was stored is ever deleted.
                else:
                    stored[name.decode()] = int(piece)
            assert stored == share
            assert pending.take() == []


def test_a_value_is_stored_as_it_is_at_the_commit():
    pending, value = PendingChanges(bytes, bytes), bytearray(b"a")
    pending.put(b"key", value)
    value += b"b"
    assert pending.take() == [(b"key", b"ab")]
