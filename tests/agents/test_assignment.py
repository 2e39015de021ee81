from hypothesis import given, settings
from hypothesis import strategies as st

from agents.listening import Listening
from agents.runtime.assignment import share_out


@settings(derandomize=True)
@given(
    st.integers(1, 20),
    st.dictionaries(st.sampled_from("abcde"), st.sets(st.integers(0, 24)), min_size=1),
)
def test_each_task_has_one_worker_and_the_shares_are_even(count, held):
    shares = share_out(range(count), held)

    assert sorted(task for share in shares.values() for task in share) == list(range(count))
    sizes = [len(share) for share in shares.values()]
    assert max(sizes) - min(sizes) <= 1


def test_only_the_tasks_that_must_move_do():
    assert share_out(range(6), {"a": [0, 2, 4], "b": [1, 3, 5], "c": []}) == {
        "a": [0, 2],
        "b": [1, 3],
        "c": [4, 5],
    }
    assert share_out(range(6), {"a": [0, 2], "c": [4, 5]}) == {"a": [0, 2, 1], "c": [4, 5, 3]}


def test_a_partition_listens_only_while_caught_up_and_running():
    line = Listening()
    looks = [(0, True), (1000, True), (2000, False), (3000, True), (4000, True), (60_000, True)]
    for at, caught_up in looks:
        line.look(at, caught_up)

    assert line.take_beat(now=5000, interval=5000) == 2000
    line.look(61_000, True)
    assert line.take_beat(now=9999, interval=5000) == 0
    assert line.take_beat(now=10_000, interval=5000) == 1000
