"""Numbers from bytes."""

import pytest

from models.expressions import ExpressionError, check, reading_scope
from tests.support.expressions import of_data

SCOPE = reading_scope({"data": "bytes", "text": "str", "gone": "bytes"}, {})
DATA = {"data": bytes.fromhex("0367ccff41280000"), "text": "0x03 67", "gone": None}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("unpack('<h', data, 2)", -52),
        ("unpack('<H', data, 2)", 65484),
        ("unpack('>h', data)", 0x0367),
        ("unpack('>2xb', data)", -52),
        ("unpack('B', data, -4)", 0x41),
        ("unpack('?', data, 7)", False),
        ("unpack('!f', data, 4)", 10.5),
        ("unpack('<h', data, data.index(unhex('0367')) + 2) / 10", -5.2),
        ("unpack('<h', data, data.index(unhex('0468')) + 2)", None),
        ("unpack('<h', data, 7)", None),
        ("unpack('<h', data, -9)", None),
        ("unpack('<h', gone)", None),
        ("unpack('>f', unhex('7fc00000'))", None),
        ("unpack('>Q', unhex('ffffffffffffffff'))", None),
        ("unhex(text)", b"\x03\x67"),
        ("unhex('AA:bb-01')", b"\xaa\xbb\x01"),
        ("unhex('abc')", None),
        ("unhex('zz')", None),
        ("data.find(unhex('cc'))", 2),
        ("data.startswith(unhex(text))", True),
    ],
)
def test_values(text, expected):
    expression = check(text, SCOPE)
    assert repr(of_data(expression)(DATA)) == repr(expected)
    assert expected is None or expression.type == type(expected).__name__


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("unpack('<hh', data)", "one number"),
        ("unpack('4s', data)", "one number"),
        ("unpack(text, data)", "in quotes"),
        ("unpack()", "in quotes"),
        ("unpack('h', data)", "which byte comes first"),
        ("unpack('<h', text)", "bytes"),
    ],
)
def test_refusals(text, cause):
    with pytest.raises(ExpressionError, match=cause):
        check(text, SCOPE)
