"""Calls of functions and methods, built in or from a plugin."""

import ast
import re
from collections.abc import Sequence

from models.expressions import plugins
from models.expressions.code import Code, Signature, Static, after
from models.expressions.compiling import Compiling
from models.expressions.runtime import regex
from models.expressions.signatures import FUNCTIONS, METHODS, TIME_PARTS, unpacking
from models.expressions.syntax import ExpressionError, quoted
from models.faults import suggest
from models.times import check_zone

_SPECIAL = ("coalesce", "field", "min", "max", "unpack")
_ONE_NUMBER = re.compile(r"([<>!=]?)(?:\d{0,6}x)*([bB?hHiIlLqQefd])(?:\d{0,6}x)*")


def call(compiler: Compiling, node: ast.Call) -> Code:
    if node.keywords:
        raise ExpressionError(f"{quoted(node)} names an argument", "give arguments in order")
    match node.func, node.args:
        case ast.Name(name), arguments if name in compiler.scope.functions:
            return _plugin(compiler, node, name, [compiler.code(each) for each in arguments])
        case ast.Name("field"), [ast.Constant(str(name))]:
            return compiler.name(name)
        case ast.Name(name), arguments:
            return _function(compiler, node, name, arguments)
        case ast.Attribute(ast.Name("math"), name), arguments if "math" not in compiler.scope.names:
            return _function(compiler, node, name, arguments)
        case ast.Attribute(owner, "get"), [index, *default] if len(default) < 2:
            found = compiler.code(ast.Subscript(owner, index))
            return _coalesce(compiler, [found, *map(compiler.code, default)])
        case ast.Attribute(owner, name), arguments:
            if name not in METHODS:
                raise ExpressionError(f"unknown method {name!r}", suggest(name, METHODS))
            return _built_in(compiler, node, name, METHODS[name], [owner, *arguments])
    raise ExpressionError(f"{quoted(node.func)} is not a function", "look for a missing operator")


def _function(compiler: Compiling, node: ast.Call, name: str, arguments: list[ast.expr]) -> Code:
    if name in FUNCTIONS:
        return _built_in(compiler, node, name, FUNCTIONS[name], arguments)
    if name not in _SPECIAL:
        known = (*FUNCTIONS, *_SPECIAL, *compiler.scope.functions)
        remedy = suggest(name, known)
        if name in ("mean", "avg", "sum", "count", "stddev", "first", "last", "percentile", "rate"):
            remedy = "aggregates such as mean() go in a rule's `compute` or `track`"
        raise ExpressionError(
            f"unknown function {name!r}", remedy, kind="unknown_function", names=(name,)
        )
    if name == "field":
        raise ExpressionError("field() takes one name, in quotes", "write it like field('pm2.5')")
    if name == "unpack":
        return _built_in(compiler, node, name, unpacking(_unpacked_type(arguments)), arguments)
    if len(arguments) < 2:
        remedy = "give it more" if name == "coalesce" else "over a window, it goes in `compute`"
        raise ExpressionError(f"{name}() needs two values or more here", remedy)
    operands = [compiler.code(argument) for argument in arguments]
    if name == "coalesce":
        return _coalesce(compiler, operands)
    extreme = f"_x_{name}({_slots(operands)})"
    signatures = [
        Signature(("int",) * len(operands), "int", f"_x_int({extreme})"),
        Signature(("float",) * len(operands), "float", f"_x_float({extreme})"),
        Signature(("str",) * len(operands), "str", extreme),
        Signature(("time",) * len(operands), "time", extreme),
    ]
    return compiler.apply(node, signatures, operands)


def _built_in(
    compiler: Compiling,
    node: ast.Call,
    name: str,
    signatures: list[Signature],
    arguments: list[ast.expr],
) -> Code:
    match name, arguments:
        case "startswith" | "endswith", [text, ast.Tuple(ends) | ast.List(ends)] if ends:
            bindings: list[str] = []
            shared = compiler.writer.share(compiler.code(text), bindings)
            tests = [compiler.apply(node, signatures, [shared, compiler.code(e)]) for e in ends]
            return Code(after(bindings, compiler.writer.join(tests, deciding=True).source), "bool")
        case "distance", [ast.List(a) | ast.Tuple(a), ast.List(b) | ast.Tuple(b)]:
            arguments = [*a, *b]
    operands = [compiler.code(argument) for argument in arguments]
    code = compiler.writer.apply(signatures, operands)
    if code is None:
        found = ", ".join(operand.description for operand in operands)
        forms = " or ".join(f"({signature})" for signature in signatures)
        raise ExpressionError(f"{quoted(node)} gives {name} ({found})", f"it takes {forms}")
    if name in ("matches", "extract"):
        _check_regex(operands[1].value)
    elif name in (*TIME_PARTS, "weekday", "date") and operands[-1].value is not None:
        _check_zone(operands[-1].value)
    return code


def _coalesce(compiler: Compiling, operands: list[Code]) -> Code:
    (*sources, last), type_ = compiler.writer.unify(operands)
    name = compiler.writer.temporary()
    tries = "".join(f"{name} if ({name} := {source}) is not None else " for source in sources)
    return Code(f"({tries}{last})", type_, stored=any(operand.stored for operand in operands))


def _plugin(compiler: Compiling, node: ast.Call, name: str, operands: list[Code]) -> Code:
    function = compiler.scope.functions[name]
    if not plugins.accepts(function, len(operands)):
        problem = f"{name}() does not take {len(operands)} argument{'s' * (len(operands) != 1)}"
        raise ExpressionError(problem, "see its definition in the plugin")
    template = f"{plugins.helper_name(name)}({_slots(operands)})"
    signature = Signature(("any",) * len(operands), plugins.result_type(function), template)
    return compiler.apply(node, [signature], operands)


def _slots(operands: Sequence[Code]) -> str:
    return ", ".join(f"{{{index}}}" for index in range(len(operands)))


def _unpacked_type(arguments: Sequence[ast.expr]) -> Static:
    code = arguments[0].value if arguments and isinstance(arguments[0], ast.Constant) else None
    if not isinstance(code, str) or not (found := _ONE_NUMBER.fullmatch(code)):
        problem = "unpack() first takes the code of one number, in quotes"
        raise ExpressionError(problem, "write it like unpack('<h', data, 2)")
    order, letter = found.groups()
    if order in ("", "=") and letter not in "bB?":
        problem = f"{code!r} does not say which byte comes first"
        raise ExpressionError(problem, f"write '<{letter}' for the lowest, or '>{letter}'")
    return "bool" if letter == "?" else "float" if letter in "efd" else "int"


def _check_regex(pattern: str | None) -> None:
    if pattern is None:
        raise ExpressionError("a regular expression cannot come from data", "write it in quotes")
    try:
        regex(pattern)
    except ValueError as error:
        remedy = "use RE2's syntax, which has no backreferences or lookaround"
        raise ExpressionError(f"bad regular expression: {error}", remedy) from None


def _check_zone(zone: str) -> None:
    try:
        check_zone(zone)
    except ValueError:
        problem = f"unknown time zone {zone!r}"
        raise ExpressionError(problem, "use a name such as 'Europe/London'") from None
