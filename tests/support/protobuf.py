"""Writes Protobuf and Sparkplug B by hand, so that the tests do not rest on our own schemas."""

import struct

INT8, INT16, INT32, INT64, UINT8, UINT16, UINT32, UINT64 = range(1, 9)
FLOAT, DOUBLE, BOOLEAN, STRING, DATE_TIME = range(9, 14)
_METRIC = {"name": 1, "alias": 2, "timestamp": 3, "datatype": 4, "is_historical": 5, "is_null": 7}
_METRIC |= {"properties": 9, "int_value": 10, "long_value": 11, "double_value": 13}
_METRIC |= {"boolean_value": 14, "string_value": 15, "bytes_value": 16}
_METRIC |= {"dataset_value": 17, "template_value": 18}


def varint(number):
    number &= 2**64 - 1
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, value):
    """A float is a double, and None is left out."""
    if value is None:
        return b""
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    if isinstance(value, float):
        return varint(number << 3 | 1) + struct.pack("<d", value)
    content = value.encode() if isinstance(value, str) else value
    return varint(number << 3 | 2) + varint(len(content)) + content


def float_field(number, value):
    return varint(number << 3 | 5) + struct.pack("<f", value)


def metric(name=None, alias=None, datatype=None, *, float_value=None, **more):
    given = {"name": name, "alias": alias, "datatype": datatype} | more
    written = b"".join(field(_METRIC[each], value) for each, value in given.items())
    return written + (b"" if float_value is None else float_field(12, float_value))


def payload(timestamp, seq, *metrics):
    return field(1, timestamp) + b"".join(field(2, each) for each in metrics) + field(3, seq)


def bd_seq(number):
    return metric("bdSeq", None, INT64, long_value=number)
