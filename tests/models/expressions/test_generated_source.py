"""Random expressions: their source agrees with an interpreter, and never raises."""

import itertools
import random
from datetime import UTC, datetime

import msgspec
from hypothesis import given, settings
from hypothesis import strategies as st

from models.expressions import ExpressionError, check, reading_scope
from models.expressions.signatures import FUNCTIONS
from tests.support.expressions import interpret, of_data

SHAPE = {"i": "int", "j": "int", "x": "float", "s": "str", "b": "bool", "sky": {"wind": "float"}}
PYTHON_TYPES = {"int": int, "float": float, "str": str, "bool": bool}
PYTHON_TYPES |= {"time": datetime, "bytes": bytes}
LEAVES = {
    "I": ["i", "j", "0", "3", "(-2)", "9223372036854775807"],
    "F": ["x", "sky.wind", "0.0", "2.5", "1e308"],
    "S": ["s", "''", "'a{'"],
    "B": ["b", "True", "False"],
}
FORMS = {
    "I": "I + I|I - B|I * I|I // I|I % I|I & I|-I|abs(I)|round(F)|int(F)|len(S)|min(I, I, I)",
    "F": "F + I|F - F|I * F|I / I|F / F|F // F|F % F|-F|sqrt(F)|float(I)|max(F, F)|round(F, 1)",
    "S": "S + S|S.upper()|S[I]|S[I:I]|max(S, S)",
    "B": "B and B|B or B or B|not B|I < F|S == S|F != I|I < I >= F|F is None|I in [0, 3]"
    "|S in ['a{', '']|F in [I, F]|S.startswith(S)",
}


def expression(rng, kind, depth):
    if not depth or rng.random() < 0.15:
        return rng.choice(LEAVES[kind])
    forms = [*FORMS[kind].split("|"), f"coalesce({kind}, {kind})", f"{kind} if B else {kind}"]
    parts = (expression(rng, c, depth - 1) if c in LEAVES else c for c in rng.choice(forms))
    return f"({''.join(parts)})"


ints = st.none() | st.integers(-3, 3) | st.integers(-(2**63), 2**63 - 1)
floats = st.none() | st.floats(allow_nan=False, allow_infinity=False)
records = st.fixed_dictionaries(
    {
        "i": ints,
        "j": ints,
        "x": floats,
        "s": st.none() | st.text("a{B", max_size=3),
        "b": st.none() | st.booleans(),
        "sky": st.none() | st.fixed_dictionaries({"wind": floats}),
    }
)


@settings(max_examples=300, deadline=None, derandomize=True)
@given(st.integers(), st.lists(records, min_size=3, max_size=3))
def test_source_agrees_with_the_interpreter(seed, data):
    rng = random.Random(seed)
    for kind, depth in itertools.product(LEAVES, (1, 3)):
        text = expression(rng, kind, depth)
        checked = check(text, reading_scope(SHAPE, {}))
        function = of_data(checked)
        for record in data:
            found, expected = function(record), interpret(text, record)
            assert (found, type(found)) == (expected, type(expected)), text
            assert found is None or type(found) is PYTHON_TYPES[checked.type], text


AWKWARD = [
    None,
    True,
    0,
    -1,
    2**63 - 1,
    -(2**63),
    0.5,
    -1.7e308,
    "",
    "a",
    "9" * 5000,
    "../x",
    b"\xff",
]
AWKWARD += [datetime.max.replace(tzinfo=UTC), datetime.min.replace(tzinfo=UTC), {"a": {}}, [[1]]]


def test_no_operation_raises_whatever_the_data_holds():
    """Stored readings may have other types than their fields now declare."""
    operators = [*"+-*/%&|^<", "//", "**", "<<", ">>", "==", "!=", ">=", "in", "and", "or"]
    texts = [f"p {operator} q" for operator in operators]
    texts += ["-p", "~p", "not p", "p[q]", "p[q:]", "p[::q]", "p.a", "p.hour", "p in [1, q]"]
    texts += ["min(p, q)", "f'{p:.2f}{q}'", "p ** 64", "replace(p, q, p)", "distance(p, q, q, p)"]
    texts += ["matches(p, 'a')", "extract(p, '(b)?a')", "split(p, q, q)", "1 if p else 2"]
    texts += [f"{name}({arguments})" for name in FUNCTIONS for arguments in ("p", "p, q")]
    records = [{"p": p, "q": q} for p in AWKWARD for q in AWKWARD]
    tried = 0
    for text, declared in itertools.product(texts, ["any", *PYTHON_TYPES]):
        try:
            checked = check(text, reading_scope({"p": declared, "q": declared}, {}))
        except ExpressionError:
            continue
        tried += 1
        results = list(map(of_data(checked), records))
        msgspec.msgpack.encode(results)
        assert all(abs(result) < 1.8e308 for result in results if type(result) is float), text
    assert tried > 250
