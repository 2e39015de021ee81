"""Checks one rule's expressions, and gathers every fault and every name that they use."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from models.expressions import Expression, ExpressionError, Scope, check
from models.faults import ConfigError, Fault


class Checker:
    """Type-checks one rule's expressions, and collects the faults instead of raising them."""

    def __init__(self, rule: str) -> None:
        self.path = ("rules", rule)
        self.faults: list[Fault] = []
        self.warnings: list[Fault] = []
        self.names: set[str] = set()
        self.paths: set[str] = set()

    @contextmanager
    def at(self, *where: str) -> Iterator[None]:
        try:
            yield
        except ExpressionError as error:
            self.faults.append(error.at((*self.path, *where)))
        except ConfigError as error:
            self.faults += error.faults

    def check(
        self,
        text: str,
        scope: Scope,
        *where: str,
        how: Callable[[str, Scope], Expression] = check,
    ) -> Expression:
        """A faulty expression stands in as None, so that the rest can still be checked."""
        with self.at(*where):
            return self.note(how(text, scope))
        return check("None", scope)

    def note(self, expression: Expression) -> Expression:
        self.names |= expression.names
        self.paths.update(expression.paths)
        return expression

    def refuse(self, where: str | None, problem: str, remedy: str, *names: str) -> None:
        path = (*self.path, where) if where else self.path
        self.faults.append(Fault(path, problem, remedy, names=names))

    def warn(self, where: str, problem: str, remedy: str) -> None:
        self.warnings.append(Fault((*self.path, where), problem, remedy, warning=True))
