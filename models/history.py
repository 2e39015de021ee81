"""The records of NAME.configs: what the workers ran, since when, and what became of each part."""

from typing import Any, Literal

from msgspec import Struct

from models.versioned import Codec

Kind = Literal["source", "feed", "rule", "sink"]
KINDS: tuple[Kind, ...] = ("source", "feed", "rule", "sink")


class Part(Struct, kw_only=True, omit_defaults=True):
    """A source, feed, rule or sink, as one deployment had it.

    Settings are stored as digests, since they may hold secrets.
    """

    id: str  # It outlasts renames. It is the part's first name, unless another had that before.
    since: int = 0  # When it was added. 0 for those that the installation began with.
    former: dict[str, int] = {}  # Its earlier names, and when it left each.
    type: str = ""  # Of a source or sink; a rule's kind.
    inputs: list[str] = []  # The ids of what its `from` names.
    settings: str = ""  # Without its name. Empty where format version 1 did not store them.
    facts: dict[str, str] = {}  # What else the next edit is compared with.


class FeedPart(Part, kw_only=True):
    """A feed, with what decides whether its stored readings serve today's rules."""

    keying: str = ""  # Equal for two feeds that give a reading the same key.
    shape: str = ""  # A digest of its fields' types.
    fields: dict[str, int] = {}  # Since when its readings have had each path. 0 for always.
    # The tag of each field that it holds. It is empty if its readings do not show the held value.
    held: dict[str, str] = {}
    dropping: str = ""  # If it holds, a digest of its `where` and `unique`.
    models: dict[str, str] = {}  # A digest of each `model` step's files.


class RulePart(Part, kw_only=True):
    """A rule, with digests of what its state rests on, and the deployments that last changed them.

    Each digest covers the rules that feed it.
    """

    meaning: str = ""  # All that decides its rows and incidents.
    keying: dict[str, str] = {}  # Where its keys come from: each `by`, or else each feed.
    types: dict[str, str] = {}  # Of the fields that it reads, with its `where`.
    taking: str = ""  # What else decides which readings it takes, and for how long they stand.
    edited: int = 0
    rekeyed: int = 0
    retyped: int = 0
    retaken: int = 0
    copies: list[str] = []  # What NAME.readings must hold for it, besides each feed's readings.
    is_shared: bool = False  # A `latest` step names it.


class Parts(Struct, omit_defaults=True):
    """Sources, feeds, rules and sinks, by name."""

    source: dict[str, Part] = {}
    feed: dict[str, FeedPart] = {}
    rule: dict[str, RulePart] = {}
    sink: dict[str, Part] = {}
    upgraded: int = 0  # When the workers left format version 1, if they ever ran that.

    def of(self, kind: Kind) -> dict[str, Any]:
        parts: dict[str, Any] = getattr(self, kind)
        return parts


class Deployment(Struct):
    """A config that the workers began to run at some time.

    One is written each time that the workers' config differs from the last one here. Workers that
    start together may write the same `number`, and then the first counts.
    """

    time: int
    fingerprint: str
    # As in the file, with no variable filled in. Sources and sinks, where secrets are, stay out.
    rules: dict[str, Any]
    schedules: dict[str, Any]
    # When each stage that starts from "now" was first configured.
    stages_since: dict[str, int]
    # Format version 1 stored none of what follows.
    number: int = 0
    partitions: int = 0
    offsets: list[int] = []  # By partition, where its records begin in NAME.readings.
    parts: Parts | None = None
    removed: Parts | None = None  # By it or by any before it.
    stale_after: dict[str, int] = {}  # Of the feeds that gave their own, with 0 for `false`.

    def start_in(self, partition: int) -> int:
        return self.offsets[partition] if partition < len(self.offsets) else 0


class Alias(Struct, array_like=True):
    """A record of NAME.aliases: the id that an incident kept, or was given, at an edit."""

    edited: int  # The deployment's number.
    own: str  # What the edited rule makes of history.
    kept: str


ALIAS: Codec[Alias] = Codec("alias", Alias)
DEPLOYMENT: Codec[Deployment] = Codec("deployment", Deployment)
