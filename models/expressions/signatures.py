"""Every operator, function and method of the language."""

import ast

from models.expressions.code import Signature, Static
from models.expressions.runtime import MATH_OF_ONE, MATH_OF_TWO, MATH_TO_WHOLE, MAX_TEXT

Signatures = dict[str, list[Signature]]

ORDERED = ("float", "str", "time", "bytes")
TIME_PARTS = ("year", "month", "day", "hour", "minute", "second")


def _calls(function: str, gives: Static, *forms: str) -> list[Signature]:
    """A helper, for each of several lists of parameters."""
    return [
        Signature(takes, gives, f"{function}{', '.join(f'{{{n}}}' for n in range(len(takes)))})")
        for takes in (tuple(form.split()) for form in forms)
    ]


def _helper(name: str, gives: Static, *forms: str) -> list[Signature]:
    return _calls(f"_x_{name}(", gives, *forms)


def _method(name: str, gives: Static, *forms: str) -> list[Signature]:
    return _calls(f"_x_str.{name}(", gives, *forms)


def _search(name: str, gives: Static) -> list[Signature]:
    return [*_method(name, gives, "str str"), *_calls(f"_x_bytes.{name}(", gives, "bytes bytes")]


def unpacking(gives: Static) -> list[Signature]:
    """Of `unpack`, whose code decides what it gives."""
    return _helper("unpack", gives, "str bytes", "str bytes int")


def _arithmetic(symbol: str, needs: str = "") -> list[Signature]:
    template = f"{{0}} {symbol} {{1}}"
    return [
        Signature(("int", "int"), "int", template, needs, may_overflow=True),
        # A stored reading may hold a whole number where the field is now a float.
        Signature(("float", "float"), "float", f"({template}) * 1.0", needs, may_overflow=True),
    ]


def _comparison(symbol: str, *more_kinds: str) -> list[Signature]:
    kinds = (*ORDERED, *more_kinds)
    return [Signature((kind, kind), "bool", f"{{0}} {symbol} {{1}}") for kind in kinds]


def _bitwise(symbol: str, needs: str = "") -> list[Signature]:
    template = f"_x_int({{0}} {symbol} {{1}})"
    return [Signature(("int", "int"), "int", template, needs, may_overflow=True)]


def _membership(symbol: str) -> list[Signature]:
    pairs = (("str", "str"), ("bytes", "bytes"), ("any", "list"), ("str", "dict"))
    return [Signature(pair, "bool", f"{{0}} {symbol} {{1}}") for pair in pairs]


_SHORT_ENOUGH = f"_x_len({{0}}) + _x_len({{1}}) <= {MAX_TEXT}"

OPERATORS: dict[type[ast.AST], list[Signature]] = {
    ast.Add: [
        *_arithmetic("+"),
        Signature(("str", "str"), "str", "{0} + {1}", _SHORT_ENOUGH),
        Signature(("time", "float"), "time", "_x_later({0}, {1})"),
        Signature(("float", "time"), "time", "_x_later({1}, {0})"),
    ],
    ast.Sub: [
        *_arithmetic("-"),
        Signature(("time", "time"), "float", "({0} - {1}).total_seconds()"),
        Signature(("time", "float"), "time", "_x_later({0}, -{1})"),
    ],
    ast.Mult: [*_arithmetic("*"), *_helper("repeat", "str", "str int")],
    ast.Div: _arithmetic("/", needs="{1}")[1:],
    ast.FloorDiv: _arithmetic("//", needs="{1}"),
    ast.Mod: _arithmetic("%", needs="{1}"),
    ast.Pow: _helper("pow", "float", "float float"),
    ast.BitAnd: _bitwise("&"),
    ast.BitOr: _bitwise("|"),
    ast.BitXor: _bitwise("^"),
    ast.LShift: _bitwise("<<", needs="0 <= {1} < 64"),
    ast.RShift: _bitwise(">>", needs="0 <= {1}"),
    ast.Invert: [Signature(("int",), "int", "-1 - {0}", may_overflow=True)],
    ast.USub: [
        Signature(("int",), "int", "-{0}", may_overflow=True),
        Signature(("float",), "float", "-1.0 * {0}"),
    ],
    ast.UAdd: [Signature(("int",), "int", "+{0}"), Signature(("float",), "float", "+{0}")],
    ast.Not: [Signature(("bool",), "bool", "not {0}")],
    ast.Eq: _comparison("==", "dict", "list"),
    ast.NotEq: _comparison("!=", "dict", "list"),
    ast.Lt: _comparison("<"),
    ast.LtE: _comparison("<="),
    ast.Gt: _comparison(">"),
    ast.GtE: _comparison(">="),
    ast.In: _membership("in"),
    ast.NotIn: _membership("not in"),
}
WHOLE_POWER = _helper("whole_power", "int", "int int")
TRUTH = [Signature(("float",), "bool", "{0} != 0")]

_TEXT_TESTS = ("isdigit", "isalpha", "isalnum", "isupper", "islower", "isspace", "isnumeric")

# Each can be called as a function too: lower(name) is name.lower().
METHODS: Signatures = {
    **{name: _method(name, "str", "str") for name in ("lower", "upper", "title", "capitalize")},
    **{name: _method(name, "str", "str", "str str") for name in ("strip", "lstrip", "rstrip")},
    **{name: _method(name, "str", "str str") for name in ("removeprefix", "removesuffix")},
    **{name: _search(name, "bool") for name in ("startswith", "endswith")},
    **{name: _search(name, "int") for name in ("find", "count")},
    "index": _helper("index", "int", "str str", "str str int", "bytes bytes", "bytes bytes int"),
    **{name: _method(name, "bool", "str") for name in _TEXT_TESTS},
    **{
        name: [
            signature._replace(element="str")
            for signature in _helper(name, "list", "str", "str str", "str str int")
        ]
        for name in ("split", "rsplit")
    },
    "replace": _helper("replace", "str", "str str str"),
    "zfill": _helper("zfill", "str", "str int"),
    "contains": [Signature(("str", "str"), "bool", "{1} in {0}")],
    "matches": _helper("matches", "bool", "str str"),
    "extract": _helper("extract", "str", "str str"),
    "hex": [Signature(("bytes",), "str", "{0}.hex()")],
    "decode": _helper("decode", "str", "bytes"),
    "weekday": _helper("weekday", "int", "time", "time str"),
    "date": _helper("date", "str", "time", "time str"),
    "timestamp": [Signature(("time",), "float", "{0}.timestamp()")],
}

FUNCTIONS: Signatures = {
    **{name: _helper(name, "float", "float") for name in MATH_OF_ONE},
    **{name: _helper(name, "float", "float float") for name in MATH_OF_TWO},
    **{name: _helper(name, "int", "float") for name in MATH_TO_WHOLE},
    **{name: _calls(f"_x_time_part({name!r}, ", "int", "time", "time str") for name in TIME_PARTS},
    **{name: signatures for name, signatures in METHODS.items() if name != "count"},
    "log": _helper("log", "float", "float", "float float"),
    "int": _helper("whole", "int", "float", "str", "str int"),
    "float": _helper("real", "float", "float", "str"),
    "str": _helper("text", "str", "any"),
    "bool": [*TRUTH, Signature(("str",), "bool", "_x_truth({0}.strip().lower())")],
    "time": [
        *_helper("parse_time", "time", "str"),
        *_helper("from_epoch", "time", "float"),
        Signature(("time",), "time", "{0}"),
    ],
    "abs": [
        Signature(("int",), "int", "_x_abs({0})", may_overflow=True),
        Signature(("float",), "float", "_x_abs(1.0 * {0})"),
    ],
    "round": [
        *_helper("round", "int", "float"),
        *_helper("round_to", "int", "int int"),
        *_helper("round_to", "float", "float int"),
    ],
    "len": _helper("len", "int", "str", "bytes", "list", "dict"),
    "unhex": _helper("unhex", "bytes", "str"),
    "distance": _helper("distance", "float", "float float float float"),
}
