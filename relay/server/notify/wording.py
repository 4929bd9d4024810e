"""The words of a notification. Whatever an agent wrote stays text, on any service."""

import json
import re
from collections import Counter

from relay.server.notify.notification import ANY_ROOM, Notice, Notification, Room
from relay.text import SUMMARY_CHARS_MAX, one_line
from relay.units import spell_duration, to_seconds

DIGEST_NOTICES_MAX = 5
DIGEST_DETAIL_CHARS_MAX = 80
# Measured as ASCII JSON. ntfy turns a longer message into an attachment, or refuses it.
DIGEST_BYTES_MAX = 3500
SECRET_CHARS_MAX = 1000
LABEL_CHARS_MAX = 40

# Some services interpret mentions and Markdown even in plain text, and no escape suits them all. So markup
# characters are replaced with harmless lookalikes.
_LOOKALIKES = str.maketrans(
    "@<>`*~[|_&:", "\uff20\u2039\u203a\u02cb\u2217\u223c\uff3b\u2223\uff3f\uff06\u2236"
)
_MARKUP = re.compile(r"[@<>`*~[]|\|\|+|(?<![^\W_])_|_(?![^\W_])|&(?=#|\w+;)|:(?=//)")
_SECRET = re.compile(r"(?<=://)[^\s/]+(?=@)|(?<=Bearer )[ \t]*[\w.~+/=-]+|relay_[a-z]+_[0-9a-f]{16,}", re.I)

# For each event: its words for one run, and its singular and plural in a digest.
_WORDS = {
    "approval": ("waits for approval", "approval waits", "approvals wait"),
    "idle": ("waits for a prompt", "run waits for a prompt", "runs wait for a prompt"),
    "finished": ("finished", "run finished", "runs finished"),
    "lost": ("is lost", "run is lost", "runs are lost"),
    "failed": ("failed", "run failed", "runs failed"),
    "budget": ("passed its budget", "budget was passed", "budgets were passed"),
}


def quote(text: str, limit: int = SUMMARY_CHARS_MAX) -> str:
    """Put an agent's text on one line, without the relay's tokens, bearer tokens or passwords in URLs."""
    shown = _SECRET.sub("…", text[: limit + SECRET_CHARS_MAX]).strip()
    cut = "…" if len(text) > limit + SECRET_CHARS_MAX else ""
    # Two commands on two lines must not read as one.
    return one_line(shown.replace("\n", " ⏎ ") + cut, limit)


def disarm(text: str) -> str:
    return _MARKUP.sub(lambda markup: markup[0].translate(_LOOKALIKES), text)


def tell(event: str, approval: int | None) -> str:
    """Describe a notice, for its mark in the journal."""
    return f"approval {approval} waits" if approval else f"the run {_WORDS[event][0]}"


def trial(name: str, public_url: str) -> Notification:
    text = f"Notifications for {disarm(name)} arrive here.\n{public_url}/"
    return Notification("A test from the relay", text, f"{public_url}/", [])


def compose(notices: list[Notice], public_url: str, now: float, room: Room = ANY_ROOM) -> Notification:
    """Compose one notice in full, or a digest of several. Text is cut to fit, but the link never is."""
    if len(notices) == 1:
        notice = notices[0]
        title = room.fit_title(_headline(notice))
        limit = room.beside(title) - len(notice.url) - 1
        words = one_line(_describe(notice, now, SUMMARY_CHARS_MAX), max(limit, 1))
        lines = [words, *_identity(notice, limit - len(words) - 1), notice.url]
        return Notification(title, "\n".join(lines), notice.url, notices)
    counts = Counter(notice.event for notice in notices)
    title = ", ".join(f"{count:,} {_WORDS[event][1 if count == 1 else 2]}" for event, count in counts.items())
    title, entries = room.fit_title(title), list[str]()
    limit = room.beside(title) - len(f"\n\nand {len(notices):,} more\n{public_url}/")
    for notice in notices[:DIGEST_NOTICES_MAX]:
        words, identity = (
            _describe(notice, now, DIGEST_DETAIL_CHARS_MAX),
            _identity(notice, SUMMARY_CHARS_MAX),
        )
        entry = "\n".join([_headline(notice), words, *identity, notice.url])
        if (
            len(json.dumps([*entries, entry])) <= DIGEST_BYTES_MAX
            and len("\n\n".join([*entries, entry])) <= limit
        ):
            entries.append(entry)
    if more := len(notices) - len(entries):
        entries.append(f"and {more:,} more\n{public_url}/")
    return Notification(title, "\n\n".join(entries), f"{public_url}/", notices)


def _headline(notice: Notice) -> str:
    still = "still " if notice.reminder else ""
    what = "waits for an answer to question" if notice.question else _WORDS[notice.event][0]
    number = f" {notice.approval}" if notice.approval else ""
    return f"Run {disarm(_place(notice) or notice.run)} {still}{what}{number}"


def _place(notice: Notice) -> str:
    """Name a run by its project and host, since most ids are UUIDs that tell a person nothing."""
    labels = (("in", notice.labels.get("project")), ("on", notice.labels.get("host")))
    return " ".join(f"{word} {quote(value, LABEL_CHARS_MAX)}" for word, value in labels if value)


def _identity(notice: Notice, limit: int) -> list[str]:
    """Return a line with the run's goal and id, if it adds to the headline and there is room."""
    facts = [f"Goal: {notice.goal}"] * bool(notice.goal) + [f"Run: {notice.run}"] * bool(_place(notice))
    line = one_line(disarm(" · ".join(facts)), max(limit, 1))
    return [line] if len(line) > len("Goal: …") else []


def _describe(notice: Notice, now: float, limit: int) -> str:
    """Describe a notice. An agent's text never starts the line, where more characters count as markup."""
    detail, ago = disarm(one_line(notice.detail, limit)), spell_duration(now - to_seconds(notice.at))
    match notice.event:
        case "approval":
            lead = f"Asked {ago} ago" + ("" if notice.question else f" for {disarm(notice.tool or '')}")
        case "idle":
            lead = f"Its turn ended {ago} ago"
        case "failed" | "finished":
            return f"Its outcome is {detail or 'not known'}"
        case _:
            return f"It {detail}"
    return f"{lead}: {detail}" if detail else lead
