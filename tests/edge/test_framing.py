import random

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from edge.sources.framing import Framer, Overlong


def frames(chunks, delimiter=b"\n", limit=100):
    framer = Framer(delimiter, limit)
    found = []
    for chunk in chunks:
        found += framer.feed(chunk)
        assert framer.held <= limit + len(delimiter or b"")
    return found + framer.finish()


def by_the_book(stream, delimiter, limit):
    expected = []
    for piece in stream.split(delimiter) if delimiter else [stream]:
        if len(piece) > limit:
            expected.append(Overlong(piece[:limit]))
        elif piece.strip():
            expected.append(piece.removesuffix(b"\r") if delimiter == b"\n" else piece)
    return expected


def test_f20_every_pair_of_splits_gives_the_same_frames():
    stream = '{"id":"a"}\n{"id":"ü€"}\r\n\n{"id":"c"}'.encode()
    for first in range(len(stream) + 1):
        for second in range(first, len(stream) + 1):
            chunks = stream[:first], stream[first:second], stream[second:]
            assert frames(chunks) == [b'{"id":"a"}', '{"id":"ü€"}'.encode(), b'{"id":"c"}']


@seed(20)
@settings(max_examples=200, deadline=None, database=None)
@given(
    st.lists(st.sampled_from([b"a", b"b", b"\n", b"\r", b" ", b"\0", b"ab"]), max_size=30),
    st.sampled_from([b"\n", b"\r\n", b"\0", b"aab", b"aa", None]),
    st.integers(1, 12),
)
def test_any_split_agrees_with_splitting_the_whole(pieces, delimiter, limit):
    stream = b"".join(pieces)
    expected = by_the_book(stream, delimiter, limit)
    assert frames([bytes([byte]) for byte in stream], delimiter, limit) == expected
    for cut in range(len(stream) + 1):
        assert frames([stream[:cut], stream[cut:]], delimiter, limit) == expected


@pytest.mark.parametrize("delimiter", [b"\n", b"\r\n"])
def test_fuzzed_streams(delimiter):
    generator = random.Random(5)
    for _ in range(500):
        noise = (generator.randbytes(generator.randrange(90)) for _ in range(20))
        stream = delimiter.join(noise)
        cuts = sorted(generator.choices(range(len(stream) + 1), k=generator.randrange(40)))
        chunks = [stream[a:b] for a, b in zip([0, *cuts], [*cuts, len(stream)], strict=True)]
        assert frames(chunks, delimiter, 60) == by_the_book(stream, delimiter, 60)


def test_an_endless_line_is_refused_at_once_and_not_held():
    framer = Framer(b"\n", 5000)
    assert framer.feed(b"ok\n" + b"x" * 5001) == [b"ok", Overlong(b"x" * 1000)]
    for _ in range(100):
        assert framer.feed(b"x" * 65_536) == []
        assert framer.held == 0
    assert framer.feed(b"x\nnext\n") == [b"next"]


def test_the_rest_of_an_abandoned_frame_is_no_frame():
    framer = Framer(b"\n", 100)
    framer.feed(b"a,12")
    assert framer.abandon() == b"a,12"
    assert framer.feed(b"3\nb,4\n") == [b"b,4"]
