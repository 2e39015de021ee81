"""What calls, comparisons and templates need of the compiler that hands them their nodes."""

import ast
from collections.abc import Sequence
from typing import Protocol

from models.expressions.code import Code, Signature, Writer
from models.expressions.scope import Scope


class Compiling(Protocol):
    """The interface of `Compiler`, for the modules that it imports."""

    scope: Scope
    writer: Writer

    def text(self, text: str) -> Code: ...
    def code(self, node: ast.expr) -> Code: ...
    def name(self, name: str) -> Code: ...
    def apply(
        self, node: ast.expr, signatures: list[Signature], operands: Sequence[Code]
    ) -> Code: ...
