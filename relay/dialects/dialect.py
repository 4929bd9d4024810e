"""A dialect: one harness's events, and the fields by which they are told apart."""

from collections.abc import Iterable

from relay.dialects.base import Event, Other

# Event classes by the field that holds their tag, and then by the tag.
Kinds = dict[str, dict[object, type[Event]]]


class Dialect:
    """One harness's event classes.

    `untagged` is the one of `events` that reads JSON-RPC responses, which have no tag. With `unread`, a JSON
    object that fits none of `events` becomes that class instead of being rejected.
    """

    def __init__(
        self,
        name: str,
        *events: type[Event],
        untagged: type[Event] | None = None,
        unread: type[Other] | None = None,
    ) -> None:
        if foreign := [kind.__name__ for kind in events if kind.dialect != name]:
            raise TypeError(f"{', '.join(foreign)} must have dialect = {name!r}")
        self.name = name
        self.events = events
        self.untagged = untagged
        self.unread = unread
        self.kinds = by_tag(events)


def by_tag(events: Iterable[type[Event]]) -> Kinds:
    """Index events by tag. Raises `TypeError` if two share a tag, since one would hide the other."""
    kinds: Kinds = {}
    for kind in events:
        field, tag = str(kind.__struct_config__.tag_field), kind.__struct_config__.tag
        if (other := kinds.setdefault(field, {}).setdefault(tag, kind)) is not kind:
            both = f"{other.dialect}'s {other.__name__} and {kind.dialect}'s {kind.__name__}"
            raise TypeError(f"{both} both have {field} = {tag!r}")
    return kinds
