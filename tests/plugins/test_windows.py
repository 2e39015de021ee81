"""Windowed tables go by event time. These run through `test_context`, with no Kafka."""

from datetime import UTC, datetime

import pytest

T = 1_700_000_040  # A whole minute.

COUNTER = """
    closed = []
    counts = app.Table(
        "counts", default=int, on_window_close=lambda key, value: closed.append((key, value))
    ).{windows}
    totals = app.Table("totals", default=int)

    @app.agent()
    async def count(stream):
        async for word in stream:
            counts[word] += 1
            totals[word] += 1
            if word == "bad":
                raise ValueError(word)
            yield counts[word].current(), counts[word].now(), counts[word].delta(10)
"""


async def put_all(agent, *events):
    return [await agent.put(word, timestamp=T + at) for word, at in events]


async def test_a_window_closes_once_when_event_time_passes_its_end_and_expires(plugin):
    site = plugin(COUNTER.format(windows="tumbling(10, expires=5)"))
    async with site.count.test_context() as agent:
        await put_all(agent, ("a", 0), ("b", 9.99), ("a", 14.9), ("a", 3))
        assert site.closed == []
        _, last = await put_all(agent, ("c", 15), ("c", 16))

    assert site.closed == [(("a", (T, T + 9.9)), 2), (("b", (T, T + 9.9)), 1)]
    assert list(agent.results.values())[2:4] == [(1, 1, 1), (2, 1, 0)]
    assert sorted(site.counts.keys().current(last)) == ["a", "c"]


async def test_a_late_event_is_reported_and_reopens_nothing(plugin):
    site = plugin(COUNTER.format(windows="tumbling(10, expires=5)"))
    async with site.count.test_context() as agent:
        *_, late, _ = await put_all(agent, ("a", 0), ("a", 20), ("a", 1), ("a", 100))

    assert agent.late == [late]
    assert [(key[1][0] - T, value) for key, value in site.closed] == [(0, 1), (20, 1)]
    assert site.totals["a"] == 4


async def test_hopping_windows_each_count_an_event_until_they_close(plugin):
    site = plugin(COUNTER.format(windows="hopping(10, 5, expires=1)"))
    async with site.count.test_context() as agent:
        _, _, partly, _ = await put_all(agent, ("a", 1), ("a", 7), ("a", 2), ("b", 99))

    assert [(key[1][0] - T, value) for key, value in site.closed] == [(-5, 1), (0, 3), (5, 1)]
    assert agent.late == [partly]


async def test_an_event_that_fails_moves_no_clock(plugin):
    site = plugin(COUNTER.format(windows="tumbling(10, expires=5)"))
    async with site.count.test_context() as agent:
        await put_all(agent, ("a", 0))
        with pytest.raises(ValueError, match="bad"):
            await put_all(agent, ("bad", 1000))
        [event] = await put_all(agent, ("a", 1))

    assert (site.counts["a"].current(event), site.closed, agent.late) == (2, [], [])
    assert dict(site.totals) == {"a": 2}


@pytest.mark.parametrize("stamp", [T * 1000, -1, float("nan"), T * 2])
async def test_an_impossible_time_fails_its_event(plugin, stamp):
    site = plugin(COUNTER.format(windows="tumbling(10, expires=5)"))
    async with site.count.test_context() as agent:
        with pytest.raises(ValueError, match="is no time for the table counts"):
            await agent.put("a", timestamp=stamp)


async def test_relative_to_now_is_the_streams_time_and_nothing_is_late(plugin):
    site = plugin(COUNTER.format(windows="tumbling(10, expires=5).relative_to_now()"))
    async with site.count.test_context() as agent:
        await put_all(agent, ("a", 0), ("a", 20), ("a", 1), ("a", 100))

    assert [(key[1][0] - T, value) for key, value in site.closed] == [(0, 1), (20, 2)]
    assert agent.late == []


@pytest.mark.parametrize("as_time", [float, lambda it: datetime.fromtimestamp(it, UTC)])
async def test_records_gathered_in_place_by_a_field_come_back_as_records(plugin, as_time):
    site = plugin("""
        class Sample(faust.Record):
            at: float
            value: int

        sums = app.topic("sums")

        async def add_up(key, samples):
            await sums.send(key=key[0], value=sum(it.value for it in samples), timestamp=key[1][0])

        samples = app.Table("samples", default=list, on_window_close=add_up)
        samples = samples.tumbling(60, expires=1, key_index=True).relative_to_field(Sample.at)

        @app.agent()
        async def gather(stream):
            async for key, sample in stream.items():
                samples[key].value().append(sample)
                yield {key: len(held) for key, held in samples.items()}, len(samples)
    """)
    async with site.gather.test_context() as agent:
        for key, at, value in [(b"12", 0, 1), (b"\xff", 1, 2), (b"12", 59, 4), (b"12", 61, 8)]:
            await agent.put(site.Sample(as_time(T + at), value), key=key)

    assert agent.results[2] == ({b"12": 2, b"\xff": 1}, 2)
    assert [(it.key, it.value, it.time_ms) for it in agent.sent] == [
        (b"12", b"5", T * 1000),
        (b"\xff", b"2", T * 1000),
    ]


async def test_each_value_of_a_take_falls_in_its_own_window(plugin):
    site = plugin("""
        seen = app.SetTable("seen").tumbling(10)

        @app.agent()
        async def note(stream):
            async for names in stream.take(3, within=60):
                for name in names:
                    seen["all"].add(name)
    """)
    async with site.note.test_context() as agent:
        events = await put_all(agent, ("a", 0), ("b", 10), ("c", 1))

    assert [site.seen["all"].current(event) for event in events[:2]] == [{"a", "c"}, {"b"}]
