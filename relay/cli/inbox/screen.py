"""The inbox's screen and keys.

Whatever is typed or pasted goes into the box. Only Ctrl-Y and Ctrl-N send anything, and each must be pressed
by itself, on a card that has been on the screen for a moment.
"""

import asyncio
import math
import time
from collections.abc import Callable
from functools import partial

from prompt_toolkit import Application
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.document import Document
from prompt_toolkit.filters import Condition
from prompt_toolkit.formatted_text import ANSI
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.layout import BufferControl, Dimension, FormattedTextControl, HSplit, Layout, Window
from rich.console import Console
from rich.text import Text

from relay.cli.inbox.cards import Action, CallCard, Card
from relay.cli.inbox.waiting import NEWS_MAX, Waiting

POLL_SECONDS = 1.0
# Keys do not send for this long after a card changes: they may have been meant for the previous card.
UNARMED_SECONDS = 0.4
# Keys that are pasted, or that repeat while held down, arrive closer together than this.
ALONE_SECONDS = 0.1
BOX_ROWS = 3
# Rows besides the card's text: counts, heading (2), label, warning and keys (2), then the box and the news.
FIXED_ROWS = 7 + BOX_ROWS + NEWS_MAX

_QUIT = "Ctrl-C quit "
_KEY_NAMES = {"escape": "Esc", "tab": "Tab", "down": "Down"}


class Screen:
    def __init__(self, waiting: Waiting) -> None:
        self._waiting = waiting
        self._console = Console(force_terminal=True, color_system="standard", markup=False, emoji=False)
        self._box = Buffer(on_text_changed=self._edited, read_only=Condition(lambda: not waiting.shown))
        # The card and field that the box belongs to, and the card's wrapped lines with their cache key.
        self._showing: tuple[Card | None, str] = (None, "")
        self._lines: list[Text] = []
        self._lines_are_of: object = None
        self._top = 0
        # How many of the card's lines, from its first on, have been on the screen.
        self._read = 0
        # What the keys meant when the screen was last drawn, and since when they have meant that.
        self._drawn: object = None
        self._drawn_at = math.inf
        # When the last key arrived, whether a pause preceded it, and whether more keys came with it.
        self._key_at = -math.inf
        self._after_pause = self._more_keys = False
        self._warning = ""
        self._confirming = False
        self._sending: set[asyncio.Task[None]] = set()
        self._changed = asyncio.Event()
        self._app: Application[None] = Application(
            Layout(self._windows()),
            key_bindings=self._bindings(),
            full_screen=True,
            before_render=self._catch_up,
            after_render=self._note_drawn,
        )
        self._app.ttimeoutlen = self._app.timeoutlen = ALONE_SECONDS
        self._app.key_processor.before_key_press += self._note_key

    async def run(self) -> None:
        polling = asyncio.create_task(self._poll())
        try:
            await self._app.run_async(set_exception_handler=False)
        finally:
            polling.cancel()
            await asyncio.gather(*self._sending)

    async def _poll(self) -> None:
        try:
            while True:
                self._changed.clear()
                if await self._waiting.refresh():
                    self._app.output.bell()
                self._app.invalidate()
                timer = asyncio.get_running_loop().call_later(POLL_SECONDS, self._changed.set)
                await self._changed.wait()
                timer.cancel()
        except Exception as error:
            self._app.exit(exception=error)

    # Keys.

    def _bindings(self) -> KeyBindings:
        bindings = KeyBindings()
        # prompt_toolkit's default binding for this key would empty the box.
        bindings.add("c-o")(lambda _: None)
        for key in ("c-y", "c-n"):
            bindings.add(key)(partial(self._pressed_to_send, key))
        for key in ("c-r", "c-o", "c-e", "c-a", "c-t", "c-l", "down", "escape", "tab"):
            bindings.add(key, filter=Condition(partial(self._offers, key)))(partial(self._press, key))
        bindings.add("tab", filter=~Condition(partial(self._offers, "tab")))(
            lambda _: self._waiting.turn(True)
        )
        bindings.add("s-tab")(lambda _: self._waiting.turn(False))
        bindings.add("pagedown")(lambda _: self._scroll(1))
        bindings.add("pageup")(lambda _: self._scroll(-1))
        bindings.add("c-c")(lambda _: self._app.exit())
        return bindings

    def _keys(self) -> dict[str, str]:
        card = self._waiting.shown
        return card.keys() if card and self._rows() and not (card.closed or self._waiting.trouble) else {}

    def _offers(self, key: str) -> bool:
        return key in self._keys()

    def _note_key(self, _: object) -> None:
        now = time.monotonic()
        self._after_pause = now - self._key_at >= ALONE_SECONDS and not self._more_keys
        self._key_at, self._more_keys = now, bool(self._app.key_processor.input_queue)
        self._catch_up()

    def _press(self, key: str, _: KeyPressEvent) -> None:
        if card := self._waiting.shown:
            card.press(key)
            self._confirming, self._warning = False, ""
            if key not in ("c-t", "down"):
                self._top = 0
            if key == "c-a":
                # The next refresh fetches the rules.
                self._changed.set()
            self._load_box(card)

    def _pressed_to_send(self, key: str, _: KeyPressEvent) -> None:
        if self._armed() and self._after_pause:
            later = asyncio.get_running_loop().call_later
            later(ALONE_SECONDS, self._send_if_alone, key, self._key_at, self._drawn)

    def _send_if_alone(self, key: str, pressed_at: float, meaning: object) -> None:
        card = self._waiting.shown
        if not card or (pressed_at, meaning) != (self._key_at, self._meaning()) or not self._offers(key):
            return
        if key == "c-y" and not self._confirming and (warning := self._why_confirm(card)):
            self._confirming, self._warning = True, warning
        elif actions := card.yes() if key == "c-y" else card.no():
            self._waiting.take_out(actions)
            self._sending.add(task := asyncio.create_task(self._send(actions)))
            task.add_done_callback(self._sending.discard)
        elif not card.draft.strip() and self._showing == (card, card.field):
            self._warning = "Type it in the box first."
        self._app.invalidate()

    def _why_confirm(self, card: Card) -> str:
        """Explain why allowing this card takes a second press, or return "" if it does not."""
        if not isinstance(card, CallCard):
            return ""
        if (unread := len(self._lines) - self._read) > 0:
            return f"You have not seen {unread:,} lines. PgDn shows them. Ctrl-Y again allows it anyway."
        # Ctrl-Y pastes in many editors, so someone who has been typing may press it from habit.
        return "Check the card and your text. Ctrl-Y again allows it." if card.typed_in else ""

    async def _send(self, actions: list[Action]) -> None:
        await self._waiting.send(actions)
        self._changed.set()
        self._app.invalidate()

    def _edited(self, box: Buffer) -> None:
        card, field = self._showing
        if card and box.text != card.drafts.get(field, ""):
            card.drafts[field], card.typed_in = box.text, True
            self._confirming, self._warning = False, ""

    def _scroll(self, pages: int) -> None:
        self._top += pages * self._rows()

    # What the keys would do, and whether the person has had time to see that.

    def _meaning(self) -> object:
        card = self._waiting.shown
        return card, card and (card.field, card.appearance()), self._keys(), self._confirming

    def _armed(self) -> bool:
        return self._drawn == self._meaning() and time.monotonic() - self._drawn_at >= UNARMED_SECONDS

    def _note_drawn(self, _: object) -> None:
        if self._top <= self._read:
            self._read = max(self._read, self._top + self._rows())
        if self._drawn != (meaning := self._meaning()):
            self._drawn, self._drawn_at = meaning, time.monotonic()
            asyncio.get_running_loop().call_later(UNARMED_SECONDS + 0.01, self._app.invalidate)

    # Drawing.

    def _catch_up(self, _: object = None) -> None:
        """Update the text box and the card's lines to match the card that is shown."""
        card, width = self._waiting.shown, self._width()
        if self._showing != (card, card.field if card else ""):
            self._confirming, self._warning, self._top = False, "", 0
            self._load_box(card)
        if self._lines_are_of != (lines_are_of := (card, width, card and card.appearance())):
            self._lines_are_of, self._read = lines_are_of, 0
            self._lines = list(card.body(width).wrap(self._console, width))[1:] if card else []
        self._top = max(0, min(self._top, len(self._lines) - self._rows()))

    def _load_box(self, card: Card | None) -> None:
        self._showing = (card, card.field if card else "")
        self._box.reset(Document(card.draft if card else ""))

    def _width(self) -> int:
        return self._app.output.get_size().columns

    def _rows(self) -> int:
        """Return how many rows are left for the card's text."""
        return max(0, self._app.output.get_size().rows - FIXED_ROWS)

    def _windows(self) -> HSplit:
        def window(text: Callable[[], list[Text]], rows: int | None) -> Window:
            control = FormattedTextControl(lambda: self._as_ansi(text()))
            return Window(control, height=rows or Dimension(preferred=0))

        return HSplit(
            [
                window(self._counts, 1),
                window(self._heading, 2),
                window(lambda: self._lines[self._top : self._top + self._rows()], None),
                window(self._label, 1),
                Window(BufferControl(self._box), height=BOX_ROWS, wrap_lines=True),
                window(self._warnings, 1),
                window(self._key_bar, 2),
                window(lambda: list(self._waiting.news.values()), NEWS_MAX),
            ]
        )

    def _as_ansi(self, lines: list[Text]) -> ANSI:
        with self._console.capture() as capture:
            self._console.print(Text("\n").join(lines), end="", soft_wrap=True)
        return ANSI(capture.get())

    def _counts(self) -> list[Text]:
        counts, unread = self._waiting.counts(), self._waiting.replies_unread
        kinds = ", ".join(f"{count:,} {kind}{'s' * (count > 1)}" for kind, count in sorted(counts.items()))
        words = f"{counts.total():,} waiting: {kinds}" if counts else "Nothing waits"
        words = (
            "Not up to date" if self._waiting.trouble else words + f" ({unread} replied to)" * bool(unread)
        )
        return [Text(f" {words} ".ljust(self._width() - len(_QUIT)) + _QUIT, "reverse")]

    def _heading(self) -> list[Text]:
        card = self._waiting.shown
        return list(card.heading().wrap(self._console, self._width())) if card else []

    def _label(self) -> list[Text]:
        if not (card := self._waiting.shown):
            return []
        last, count = self._top + self._rows(), len(self._lines)
        place = f" lines {self._top + 1:,} to {last:,} of {count:,}: PgUp, PgDn ─" * (count > self._rows())
        return [Text(f"─ {card.label()} ".ljust(self._width() - len(place), "─")).append(place, "yellow")]

    def _warnings(self) -> list[Text]:
        card = self._waiting.shown
        closed = f"{card.name} {card.closed}." if card and card.closed else ""
        return [Text(self._waiting.trouble or closed or self._warning, "bold yellow")]

    def _key_bar(self) -> list[Text]:
        """List the keys. The first row, of those that send, turns bold once they are armed."""
        keys = self._keys()
        if len(self._waiting.cards) > 1 or (self._waiting.shown and self._waiting.shown.closed):
            keys = keys | {"tab": keys.get("tab", "next")}
        named = {
            key: f"{_KEY_NAMES.get(key, f'Ctrl-{key[-1].upper()}')} {words}" for key, words in keys.items()
        }
        sending = [named.pop(key) for key in ("c-y", "c-n") if key in named]
        return [
            Text("   ".join(sending), "bold" if self._armed() else "dim"),
            Text("   ".join(named.values())),
        ]
