import pytest

from app.dashboard.views.devices import _sort_values
from app.dashboard.views.positions import position_fields
from models.readings import NO_META, READING, Reading


@pytest.mark.parametrize("field", ["temp", "größe", 'depth in "', "in\\out"])
def test_devices_can_be_sorted_by_a_field_of_any_name(field):
    stored = READING.encode(Reading("f", "a", 0, {"other": 1, field: 2.5}, NO_META))
    assert list(_sort_values(f"data.{field}", {field: "float"})([stored])) == [2.5]


@pytest.mark.parametrize("north", ["lat", "Latitude"])
@pytest.mark.parametrize("east", ["longitude", "lon", "lng", "LONG"])
def test_a_position_is_found_under_any_two_of_the_usual_names(north, east):
    assert position_fields({east: "float", north: "float", "speed": "float"}) == (north, east)
