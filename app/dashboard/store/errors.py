"""The ways in which a view declines to answer."""

from models.faults import UserError


class BadRequest(UserError):
    """A request's parameters are wrong: HTTP 400."""


class NotFound(UserError):
    """A request names something that does not exist: HTTP 404."""


class NotReady(UserError):
    """A view has no answer that is known to be right, so ask again: HTTP 503."""


class NoRoom(NotReady):
    """The store cannot be written."""


class Loading(NotReady):
    """A view is not ready only because there is much to read first. All is well."""

    def __init__(self, topics: str, progress: float) -> None:
        super().__init__(f"still reading {topics} ({progress:.0%}); try again in a moment")
        self.progress = round(progress, 2)
