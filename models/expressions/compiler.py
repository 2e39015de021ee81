"""Checks a tree's types and writes its source. No text of the user's reaches it unquoted."""

import ast
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import replace

from models.expressions import calls, comparisons, templates
from models.expressions.code import Code, Signature, Writer, literal
from models.expressions.scope import Binding, Scope
from models.expressions.signatures import FUNCTIONS, OPERATORS, TIME_PARTS, TRUTH, WHOLE_POWER
from models.expressions.syntax import ExpressionError, parse, quoted
from models.faults import closest, suggest

_CONSTANTS = {"true": True, "false": False, "null": None, "none": None, "pi": 3.141592653589793}


class Compiler:
    """Turns one expression's syntax tree into typed source, noting the names that it uses."""

    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self.names: set[str] = set()
        self.paths: dict[str, None] = {}  # In order of use.
        # A binding may itself be a compiled expression, whose temporaries must stay its own.
        sources = " ".join(binding.source for binding in scope.names.values())
        self.writer = Writer(max(map(int, re.findall(r"\b_v(\d{1,9})\b", sources)), default=0))

    def text(self, text: str) -> Code:
        """A field's whole name needs no field(), whatever letters it has."""
        if text.strip() in self.scope.names:
            return self.used(self.name(text.strip()))
        return self.code(parse(text))

    def code(self, node: ast.expr) -> Code:
        return self.used(self.reference(node))

    def used(self, code: Code) -> Code:
        if code.path:
            self.paths[code.path] = None
        return code

    def reference(self, node: ast.expr) -> Code:
        """As `code`, for a value of which only a part may be read."""
        match node:
            case ast.Constant(value):
                return literal(value)
            case ast.Name(name):
                return self.name(name)
            case ast.Attribute(owner, name):
                return self.member(self.reference(owner), name, owner)
            case ast.Subscript(ast.Dict() | ast.List() | ast.Tuple() as table, index):
                return self._table_item(node, table, self.code(index))
            case ast.Subscript(owner, ast.Constant(str(name))):
                return self.member(self.reference(owner), name, owner)
            case ast.Subscript(owner, ast.Slice() as bounds):
                return self._slice(node, self.code(owner), bounds)
            case ast.Subscript(owner, index):
                return self.item(node, self.code(owner), self.code(index))
            case ast.UnaryOp(ast.USub(), ast.Constant(int(number) | float(number))):
                return literal(-number)
            case ast.UnaryOp(ast.Not(), operand):
                return self.apply(node, OPERATORS[ast.Not], [self.condition(operand)])
            case ast.UnaryOp(operator, operand):
                return self.apply(node, OPERATORS[type(operator)], [self.code(operand)])
            case ast.BinOp(left, operator, right) if type(operator) in OPERATORS:
                return self._binary(node, operator, self.code(left), self.code(right))
            case ast.BoolOp(operator, operands):
                parts = [self.condition(operand) for operand in operands]
                return self.writer.join(parts, deciding=isinstance(operator, ast.Or))
            case ast.Compare():
                return comparisons.compare(self, node)
            case ast.IfExp(test, body, otherwise):
                return self._choice(self.condition(test), self.code(body), self.code(otherwise))
            case ast.Call():
                return calls.call(self, node)
            case ast.JoinedStr():
                return templates.f_string(self, node)
            case ast.List() | ast.Tuple() | ast.Set():
                raise ExpressionError(
                    f"{quoted(node)} is a list, which must follow `in` or be indexed",
                    "to join values into one, write f'{a}-{b}'",
                )
        raise ExpressionError(
            f"{quoted(node)} is not allowed in an expression",
            "use fields, operators and functions, or write a function in a plugin",
        )

    def condition(self, node: ast.expr) -> Code:
        return self.truth(self.code(node), quoted(node))

    def truth(self, code: Code, shown: str) -> Code:
        if code.type == "bool" and not code.stored:
            return code
        is_flag = code.kind in ("bool", "int", "any", "none") and code.value in (None, 0, 1)
        if is_flag and (truth := self.writer.apply(TRUTH, [code])):
            return truth
        raise ExpressionError(
            f"{shown} is {code.description}, where true or false is needed",
            "compare it with something, test it with `is None`, or give a default with coalesce()",
        )

    def apply(self, node: ast.expr, signatures: list[Signature], operands: Sequence[Code]) -> Code:
        if code := self.writer.apply(signatures, operands):
            return code
        found = " and ".join(operand.description for operand in operands)
        raise ExpressionError(
            f"{quoted(node)} cannot work on {found}",
            "convert with float(), int(), str() or time(), or change the field's type",
        )

    def name(self, name: str) -> Code:
        if known := _find(name, self.scope.names):
            self.names.add(known)
            return _bound(self.scope.names[known], known)
        if name.lower() in _CONSTANTS:
            return literal(_CONSTANTS[name.lower()])
        names = [each for each in self.scope.names if not each.startswith("_a")]
        remedy = suggest(name, names)
        owners = [
            o
            for o in names
            if isinstance(parts := self.scope.names[o].type, dict) and name in parts
        ]
        if owners and not closest(name, names):
            remedy = f"did you mean {' or '.join(repr(f'{o}.{name}') for o in owners)}?"
        elif self.scope.names and not closest(name, names):
            remedy = f"put text in quotes, or {remedy}"
        raise ExpressionError(f"unknown name {name!r}", remedy, names=(name,))

    def member(self, owner: Code, name: str, node: ast.expr) -> Code:
        if owner.members and name in owner.members:
            return _bound(owner.members[name], f"{owner.path}.{name}")
        if owner.type == "time" and name in TIME_PARTS:
            return self.apply(node, FUNCTIONS[name], [self.used(owner)])
        if isinstance(owner.type, dict):
            if not (known := _find(name, owner.type)):
                problem = f"{quoted(node)} has no field {name!r}"
                raise ExpressionError(problem, suggest(name, owner.type), names=(name,))
            name, type_ = known, owner.type[known]
        elif owner.type == "any" and not name.startswith("__"):
            type_ = owner.element
        else:
            problem = f"{quoted(node)} is {owner.description}, which has no field {name!r}"
            raise ExpressionError(problem, "remove it, or add () to call a method", names=(name,))
        path = owner.path and f"{owner.path}.{name}"
        read = [Signature(("dict", "str"), type_, "{0}.get({1})")]
        return replace(self.apply(node, read, [owner, literal(name)]), stored=True, path=path)

    def item(self, node: ast.expr, owner: Code, index: Code) -> Code:
        signatures = [
            Signature(("dict", "str"), owner.element, "{0}.get({1})"),
            Signature(("list", "int"), owner.element, "_x_item({0}, {1})"),
            Signature(("str", "int"), "str", "_x_item({0}, {1})"),
            Signature(("bytes", "int"), "int", "_x_item({0}, {1})"),
        ]
        return replace(self.apply(node, signatures, [owner, index]), stored=True)

    def _table_item(
        self, node: ast.expr, table: ast.Dict | ast.List | ast.Tuple, index: Code
    ) -> Code:
        """`{'low': 1, 'high': 2}[level]`, or `['N', 'E', 'S', 'W'][quarter]`."""
        is_dict = isinstance(table, ast.Dict)
        items = table.values if isinstance(table, ast.Dict) else table.elts
        keys = [self.code(key) for key in getattr(table, "keys", ()) if key]
        if not items or (is_dict and sum(key.value is not None for key in keys) < len(items)):
            problem = f"{quoted(table)} is not a table of fixed keys and their values"
            raise ExpressionError(problem, "write it like {'low': 1, 'high': 2}[level]")
        values, type_ = self.writer.unify([self.code(item) for item in items])
        if is_dict:
            sources, key_type = self.writer.unify(keys)
            pairs = ", ".join(map("{}: {}".format, sources, values))
            whole = Code(f"{{{pairs}}}", {})
            read = Signature(
                ("dict", "str" if key_type == "str" else "float"), type_, "{0}.get({1})"
            )
        else:
            whole = Code(f"[{', '.join(values)}]", "list")
            read = Signature(("list", "int"), type_, "_x_item({0}, {1})")
        return replace(self.apply(node, [read], [whole, index]), stored=True)

    def _slice(self, node: ast.expr, owner: Code, bounds: ast.Slice) -> Code:
        operands, slots = [owner], []
        for bound in (bounds.lower, bounds.upper, bounds.step):
            slots.append(f"{{{len(operands)}}}" if bound else "")
            operands += [self.code(bound)] if bound else []
        indices, template = ("int",) * (len(operands) - 1), f"{{0}}[{':'.join(slots)}]"
        signatures = [
            Signature(("str", *indices), "str", template, slots[2]),
            Signature(("bytes", *indices), "bytes", template, slots[2]),
            Signature(("list", *indices), "list", template, slots[2]),
        ]
        return replace(self.apply(node, signatures, operands), element=owner.element)

    def _binary(self, node: ast.expr, operator: ast.operator, left: Code, right: Code) -> Code:
        signatures = OPERATORS[type(operator)]
        if isinstance(operator, ast.Pow) and type(right.value) is int and right.value >= 0:
            signatures = [*WHOLE_POWER, *signatures]
        return self.apply(node, signatures, [left, right])

    def _choice(self, test: Code, body: Code, otherwise: Code) -> Code:
        (yes, no), type_ = self.writer.unify([body, otherwise])
        name = self.writer.temporary()
        source = f"({yes} if ({name} := {test.source}) else None if {name} is None else {no})"
        return Code(source, type_, stored=body.stored or otherwise.stored)


def _bound(binding: Binding, path: str) -> Code:
    return Code(
        f"({binding.source})",
        binding.type,
        stored=True,
        members=binding.members,
        element=binding.element,
        path=path,
    )


def _find(name: str, known: Mapping[str, object]) -> str | None:
    """Python's parser normalises names, so that the micro sign arrives as a Greek letter."""
    if name in known:
        return name
    return next((each for each in known if unicodedata.normalize("NFKC", each) == name), None)
