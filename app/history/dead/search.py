"""A search among the dead letters, which counts what it finds."""

from collections import Counter
from collections.abc import AsyncIterator
from contextlib import aclosing

from app.cli.outline import Outline
from app.history.dead.letters import Choice, Letter, Redriven, letters
from app.history.extents import locate
from app.history.ranges import Range
from app.history.relayed import note_relays
from app.output.progress import Progress
from models.faults import UserError, suggest
from models.topics import Topics


class Search:
    """Reads the chosen dead letters in a range of NAME.dead, and counts them by state."""

    def __init__(self, outline: Outline, span: Range, choice: Choice, progress: Progress) -> None:
        self.config, self.choice, self.progress = outline.config, choice, progress
        self.redriven = Redriven(outline.config, outline.entries("sinks"))
        self.states: Counter[str] = Counter()
        self._outline, self._span = outline, span

    async def found(self) -> AsyncIterator[Letter]:
        """At its end, raises UserError for an id, a source or a feed that led to nothing."""
        config, choice = self.config, self.choice
        extent = await locate(config, [Topics(config).dead.name], self._span, self.progress)
        await self.redriven.catch_up()
        unseen = set(choice.ids)
        async with aclosing(letters(config, extent, choice, self.redriven, self.progress)) as each:
            async for letter in each:
                self.states[letter.state] += 1
                unseen -= {id_ for id_ in unseen if letter.dead.id.startswith(id_)}
                yield letter
        if unseen:
            raise UserError(f"no dead letter here has the id {min(unseen)!r}; `dead` lists them")
        if not self.states:
            self._check_names()
            sources = self._outline.entries("sources").items()
            relays = [n for n, it in sources if isinstance(it, dict) and it.get("type") == "relay"]
            note_relays(relays, choice.sources, choice.edges, self.progress)

    @property
    def any_pending(self) -> bool:
        return self.states.total() > self.states["redriven"]

    def _check_names(self) -> None:
        """Not before, since letters outlast the source or feed that made them."""
        for kind, names in (("source", self.choice.sources), ("feed", self.choice.feeds)):
            known = self._outline.entries(f"{kind}s")
            for name in names:
                if name not in known and ":" not in name:
                    raise UserError(f"there is no {kind} {name!r}; {suggest(name, known)}")
