import random

from app.dashboard.charts.thinning import gaps, thin


def test_thinning_keeps_extremes_nulls_and_the_ends_of_gaps():
    times = [1000 * n for n in range(50_000) if not 20_000 < n < 20_020]
    draw = random.Random(1)
    temps = [draw.uniform(2, 6) for _ in times]
    temps[777], temps[31_000], temps[31_001] = 99.0, None, -40.0
    notes = [{"any": "thing"}] * len(times)

    kept = thin(times, [temps, notes], 100)

    assert len(kept) < 500 and list(kept) == sorted(set(kept))
    assert {0, 777, 20_000, 20_001, 31_000, 31_001, len(times) - 1} <= set(kept)
    assert gaps(times) == [(20_000_000, 20_020_000)]


def test_a_short_series_is_kept_whole():
    assert list(thin([5, 5, 6], [[1, 2, 3]], 10)) == [0, 1, 2]
    assert list(thin([], [[]], 10)) == []
    assert gaps([]) == gaps([5]) == gaps([5, 5]) == gaps([0, 10**9]) == []


def test_a_slower_pace_is_no_gap_unless_a_rule_says_so():
    times = [*range(100), *range(400, 4_000, 300)]
    assert [gap for gap in gaps(times) if gap[0] > 100] == []
    assert gaps([0, 20, 40, 110, 130], longest=60) == [(40, 110)]
