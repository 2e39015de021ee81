"""The language as a plain interpreter, to compare the generated source with."""

import ast
import math
import operator

from models.readings import NO_META, Reading

_ARITHMETIC = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.BitAnd: lambda a, b: int(a & b),
    ast.USub: operator.neg,
    ast.Not: operator.not_,
}
_COMPARISONS = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.GtE: operator.ge,
}
_FUNCTIONS = {"abs": abs, "round": round, "len": len, "int": int, "float": float, "min": min}
_FUNCTIONS |= {"max": max, "sqrt": math.sqrt, "upper": str.upper, "startswith": str.startswith}


def interpret(text, data):
    return _value(ast.parse(text, mode="eval").body, data)


def _strictly(function, *values):
    if None in values:
        return None
    try:
        result = function(*values)
    except (ArithmeticError, ValueError, IndexError):
        return None
    if isinstance(result, float):
        return result if math.isfinite(result) else None
    return None if isinstance(result, int) and not -(2**63) <= result < 2**63 else result


def _three_valued(values, deciding):
    return deciding if deciding in values else None if None in values else not deciding


def _value(node, data):
    def values(nodes):
        return [_value(each, data) for each in nodes]

    match node:
        case ast.Constant(value):
            return value
        case ast.Name(name):
            return data[name]
        case ast.Attribute(owner, name):
            return _strictly(dict.get, _value(owner, data), name)
        case ast.Subscript(owner, ast.Slice(lower, upper)):
            return _strictly(lambda text, a, b: text[a:b], *values([owner, lower, upper]))
        case ast.Subscript(owner, index):
            return _strictly(operator.getitem, *values([owner, index]))
        case ast.UnaryOp(op, operand):
            return _strictly(_ARITHMETIC[type(op)], _value(operand, data))
        case ast.BinOp(left, op, right):
            return _strictly(_ARITHMETIC[type(op)], *values([left, right]))
        case ast.BoolOp(op, operands):
            return _three_valued(values(operands), isinstance(op, ast.Or))
        case ast.Compare(left, [ast.Is()]):
            return _value(left, data) is None
        case ast.Compare(left, [ast.In()], [ast.List(items)]):
            needle = _value(left, data)
            return _three_valued([_strictly(operator.eq, needle, v) for v in values(items)], True)
        case ast.Compare(left, ops, others):
            chain = values([left, *others])
            links = zip(ops, chain, chain[1:], strict=False)
            return _three_valued(
                [_strictly(_COMPARISONS[type(o)], a, b) for o, a, b in links], False
            )
        case ast.IfExp(test, body, otherwise):
            truth = _value(test, data)
            return None if truth is None else _value(body if truth else otherwise, data)
        case ast.Call(ast.Name("coalesce"), arguments):
            return next((value for value in values(arguments) if value is not None), None)
        case ast.Call(ast.Name(name), arguments):
            return _strictly(_FUNCTIONS[name], *values(arguments))
        case ast.Call(ast.Attribute(owner, name), arguments):
            return _strictly(_FUNCTIONS[name], *values([owner, *arguments]))
    raise NotImplementedError(ast.dump(node))


def as_reading(data, time=0):
    return Reading("f", "k", time, data, NO_META)


def of_data(expression):
    return lambda data: expression.function(as_reading(data))
