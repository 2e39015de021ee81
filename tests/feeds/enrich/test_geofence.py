import json
import math
import random
from itertools import pairwise

import pytest

from feeds.enrich.geofence import Geofence
from feeds.enrich.geojson import read_zones


def feature(name, kind, coordinates, **properties):
    geometry = {"type": kind, "coordinates": coordinates}
    return {"type": "Feature", "properties": {"name": name, **properties}, "geometry": geometry}


def box(west, south, east, north):
    return [[west, south], [east, south], [east, north], [west, north], [west, south]]


def fence_of(*features):
    content = json.dumps({"type": "FeatureCollection", "features": features}).encode()
    fence = Geofence(read_zones(content))
    return lambda latitude, longitude: (fence.find(latitude, longitude) or {}).get("name")


def star(rng, x, y, least, most):
    corners = rng.randrange(6, 40)
    ring = []
    for corner in range(corners):
        angle, reach = 2 * math.pi * corner / corners, rng.uniform(least, most)
        ring.append([x + reach * math.cos(angle), y + reach * math.sin(angle)])
    return [*ring, ring[0]]


def winds_round(ring, x, y):
    angles = [math.atan2(corner[1] - y, corner[0] - x) for corner in ring]
    return abs(sum((b - a + math.pi) % (2 * math.pi) - math.pi for a, b in pairwise(angles))) > 1


def holds(shape, x, y):
    if shape["geometry"]["type"] == "Point":
        east, north = map(math.radians, shape["geometry"]["coordinates"])
        cosine = math.sin(north) * math.sin(math.radians(y))
        cosine += math.cos(north) * math.cos(math.radians(y)) * math.cos(east - math.radians(x))
        return math.acos(min(cosine, 1)) * 6_371_008.8 <= shape["properties"]["radius"]
    return any(
        winds_round(outer, at, y) and not winds_round(hole, at, y)
        for outer, hole in shape["geometry"]["coordinates"]
        for at in (x, x + 360)
        if min(outer)[0] <= at <= max(outer)[0]
    )


@pytest.mark.parametrize(("middle", "seed"), [(0, 1), (-90, 2), (180, 3)])
def test_it_agrees_with_brute_force(middle, seed):
    rng = random.Random(seed)

    def somewhere():
        return middle + rng.uniform(-10, 10), rng.uniform(40, 60)

    def part(size):
        x, y = somewhere()
        return [star(rng, x, y, size / 2, size), star(rng, x, y, size / 8, size / 3)]

    shapes = []
    for number in range(120):
        size = rng.choice([0.3, 0.6, 1, 1, 3])
        if number % 4:
            shapes.append(feature(number, "MultiPolygon", [part(size), part(size)]))
        else:
            shapes.append(feature(number, "Point", somewhere(), radius=size * 80_000))
    together, apart = fence_of(*shapes), [fence_of(shape) for shape in shapes]
    inside = 0
    for _ in range(400):
        x, y = somewhere()
        x = (x + 180) % 360 - 180
        expected = [n for n, shape in enumerate(shapes) if holds(shape, x, y)]
        assert [n for n, alone in enumerate(apart) if alone(y, x) is not None] == expected
        assert together(y, x) == fence_of(*(shapes[n] for n in expected))(y, x)
        inside += bool(expected)
    assert 100 < inside < 400


def test_the_smallest_zone_wins():
    zone_at = fence_of(
        feature("depot", "Polygon", [box(0, 0, 1, 1)]),
        feature("gate", "Point", [0.5, 0.5], radius=100),
        feature("bay", "Polygon", [box(0.4, 0.4, 0.6, 0.6)]),
    )
    assert [zone_at(y, 0.5) for y in (0.5, 0.55, 0.9, 1.1)] == ["gate", "bay", "depot", None]


def test_edges_and_corners_belong_to_the_zone_and_a_hole_does_not():
    zone_at = fence_of(feature("yard", "Polygon", [box(0, 0, 4, 4), box(1, 1, 3, 3)]))
    for at in [(0, 0), (4, 4), (0, 2), (4, 2), (2, 0), (2, 4), (1, 2), (1, 0.5), (3, 0.5)]:
        assert zone_at(*at) == "yard"
    assert zone_at(2, 2) is None and zone_at(None, 2) is None


@pytest.mark.parametrize(("west", "east"), [(178, -178), (178, 182), (-182, -178)])
def test_across_the_date_line_however_it_is_written(west, east):
    zone_at = fence_of(feature("fiji", "Polygon", [box(west, -19, east, -16)]))
    found = [zone_at(-17, x) for x in (179, 180, -180, -179, 0, 177)]
    assert found == ["fiji"] * 4 + [None] * 2


def test_wide_zones_and_the_poles():
    zone_at = fence_of(
        feature("arctic", "Polygon", [box(-180, 66, 180, 90)]),
        feature("wide", "Polygon", [box(-100, 0, 100, 10)[:-1]]),
        feature("base", "Point", [0, -89.9], radius="50000"),
    )
    assert [zone_at(*at) for at in [(90, 7), (5, 0), (5, 150), (-89.9, 179)]] == [
        "arctic",
        "wide",
        None,
        "base",
    ]


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        (feature("a", "Point", [1, 1]), "no radius"),
        (feature("a", "LineString", [[0, 0], [1, 1]]), "no inside"),
        (feature("a", "Polygon", [box(38, -93, 39, -92)]), r"\[longitude, latitude\]"),
        (feature("a", "Polygon", [[[0, 0], [1, 1], [0, 0]]]), "three corners"),
        (feature("a", "Polygon", [[[-170, 80], [0, 80], [170, 80]]]), "round a pole"),
        (feature("a", "Polygon", box(0, 0, 1, 1)), "no valid geometry"),
        ({"type": "Feature", "geometry": None}, "no valid geometry"),
    ],
)
def test_a_faulty_feature_is_named(shape, expected):
    with pytest.raises(ValueError, match=f"feature 2 .*{expected}"):
        fence_of(feature("good", "Point", [0, 0], radius=1), shape)
