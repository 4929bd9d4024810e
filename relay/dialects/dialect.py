"""A dialect: one harness's events, and the fields by which they are told apart."""

from collections.abc import Iterable

from relay.dialects.base import Event, Other

# By the field that holds an event's tag, and then by that tag.
Kinds = dict[str, dict[object, type[Event]]]


class Dialect:
    """`untagged` is for JSON-RPC, whose responses have no tag. It is one of `events`.

    With `unread`, no JSON object is rejected: one that is none of `events` becomes that.
    """

    def __init__(
        self,
        name: str,
        *events: type[Event],
        untagged: type[Event] | None = None,
        unread: type[Other] | None = None,
    ) -> None:
        if strangers := [kind.__name__ for kind in events if kind.dialect != name]:
            raise TypeError(f"{', '.join(strangers)} must have dialect = {name!r}")
        self.name = name
        self.events = events
        self.untagged = untagged
        self.unread = unread
        self.kinds = by_tag(events)


def by_tag(events: Iterable[type[Event]]) -> Kinds:
    """Raises `TypeError` where two share a tag, since one would silently replace the other."""
    kinds: Kinds = {}
    for kind in events:
        field, tag = str(kind.__struct_config__.tag_field), kind.__struct_config__.tag
        if (other := kinds.setdefault(field, {}).setdefault(tag, kind)) is not kind:
            both = f"{other.dialect}'s {other.__name__} and {kind.dialect}'s {kind.__name__}"
            raise TypeError(f"{both} both have {field} = {tag!r}")
    return kinds
