import pytest

from models.shapes import merged_shape


@pytest.mark.parametrize(
    ("types", "exact", "widened"),
    [
        (["int", "int"], "int", "int"),
        (["int", "float", "int"], "any", "float"),
        (["int", "str", "float"], "any", "any"),
        ([{"a": "int"}, "int"], "any", "any"),
        ([{"a": "int"}, {"a": "float", "b": "str"}], "any", {"a": "float", "b": "str"}),
    ],
)
def test_a_field_of_several_shapes_gets_one_type(types, exact, widened):
    shapes = [{"x": type_} for type_ in types]
    assert merged_shape(shapes) == {"x": exact}
    assert merged_shape(shapes, widen=True) == {"x": widened}
    assert shapes == [{"x": type_} for type_ in types]


def test_fields_keep_the_order_in_which_they_first_came():
    assert list(merged_shape([{"b": "int", "a": "int"}, {"c": "str", "b": "str"}])) == [*"bac"]
