"""Keeps the inbox's cards in order and in step with the relay, and reports the outcome of each answer."""

import math
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from rich.text import Text

from relay.cli import terminal
from relay.cli.inbox.always_allow import NewRule
from relay.cli.inbox.cards import Action, CallCard, Card, IdleCard, Key, RequestCard, card_for
from relay.client import api
from relay.client.address import Address
from relay.client.errors import Refused, Unreachable
from relay.display import outcomes
from relay.text import one_line
from relay.threads import in_thread
from relay.views import ApprovalView, Proposals, RunView
from relay.wire import NOTE_CHARS_MAX

NEWS_MAX = 3
# A card that was answered elsewhere stays this long, so that a key meant for it cannot reach the next.
CLOSED_SECONDS = 3.0

AnyCard = RequestCard | IdleCard


class Waiting:
    def __init__(self, address: Address, run: str | None, labels: dict[str, str]) -> None:
        self._address, self._run, self._labels = address, run, labels
        # The first card is on the screen. It stays until the person moves on or it closes.
        self.cards: list[AnyCard] = []
        # Why the cards may be out of date, in which case nothing is sent.
        self.trouble = "connecting"
        self.news: dict[Key, Text] = {}
        self.replies_unread = 0
        # When the relay accepted each answer. A list that was requested earlier may still have that card.
        self._sent: dict[Key, float] = {}
        # Answers in `news` that the agent has not confirmed yet, each with its record's seq.
        self._unconfirmed: dict[Key, tuple[Action, int]] = {}
        self._closed_at = 0.0

    @property
    def shown(self) -> AnyCard | None:
        return self.cards[0] if self.cards else None

    def counts(self) -> Counter[str]:
        counts = Counter(card.kind for card in self.cards if not card.closed)
        return counts + Counter({IdleCard.kind: self.replies_unread})

    async def refresh(self) -> bool:
        """Fetch the current cards from the relay, and return whether any is new."""
        try:
            asked_at = time.monotonic()
            views = await in_thread(self._fetch)
            self._sent = {key: taken_at for key, taken_at in self._sent.items() if taken_at >= asked_at}
            listed = list(map(card_for, views))
            # Hide a run whose reply is on its way. It reappears if the reply is never confirmed.
            fresh = {card.key: card for card in listed if not _has_unread_reply(card)}
            shown = self.shown
            if shown and not shown.closed and shown.key not in fresh:
                shown.closed = await in_thread(partial(self._why_closed, shown))
                self._closed_at = time.monotonic()
            arrived, self.replies_unread = self._merge(fresh), sum(map(_has_unread_reply, listed))
            await self._fetch_proposals()
            await self._follow_up()
        except Unreachable as error:
            self.trouble = f"{error}; trying again"
            return False
        self.trouble = ""
        return arrived

    def turn(self, forward: bool) -> None:
        """Show the next card or the previous one."""
        if not (shown := self.shown):
            return
        if shown.closed:
            self._report(shown, f"{shown.name} {shown.closed}", "warn", draft=shown.draft)
            del self.cards[0]
        grouped = self._grouped()
        own = [card for card in self.cards if card not in grouped]
        step = 0 if shown.closed else 1 if forward else -1
        self.cards = own[step:] + own[:step] + [card for card in self.cards if card in grouped]
        self._arrange()

    def take_out(self, actions: list[Action]) -> None:
        """Remove these actions' cards, so that the next card is shown while they are sent."""
        for action in actions:
            self._sent[action.card.key] = math.inf
            self._report(action.card, f"sending the answer to {action.card.name}")
        self.cards = [card for card in self.cards if card.key not in self._sent]
        self._arrange()

    async def send(self, actions: list[Action]) -> None:
        taken = 0
        for action in actions:
            card = action.card
            try:
                seq = await action.send(url=self._address)
            except Unreachable as error:
                self._bring_back(card, f"the answer to {card.name} may still take effect: {error}")
            except Refused as error:
                if error.code == "invalid":
                    self._bring_back(card, str(error))
                else:
                    self._sent[card.key] = time.monotonic()
                    self._report(card, str(error), "warn", draft=card.draft)
            else:
                self._sent[card.key] = time.monotonic()
                self._report(card, f"{action.done} {card.name}", "good")
                self._unconfirmed[card.key] = action, seq
                taken += 1
        if rules := actions[0].rules:
            key = (actions[0].card.name, "rules")
            if taken == len(actions):
                self._post(key, await self._add_rules(rules))
            else:
                self._post(key, _styled("no rule was added", "warn"))

    async def _add_rules(self, rules: Sequence[NewRule]) -> Text:
        added, problems = [], []
        for rule in rules:
            name = rule.keys["name"]
            try:
                await api.add_rule(rule.keys, lasts=rule.lasts, url=self._address)
            except Unreachable as error:
                problems.append(f"the rule {name} may still take effect: {error}")
            except Refused as error:
                problems.append(f"could not add the rule {name}: {error}")
            else:
                added.append(name)
        done = [f"added the rule{'s' * (len(added) > 1)} {', '.join(added)}"] if added else []
        return _styled("; ".join(problems + done), "bad" if problems else "good")

    async def _fetch_proposals(self) -> None:
        card = self.shown
        if isinstance(card, CallCard) and (choice := card.choice) and not choice.proposed:
            try:
                proposed = await in_thread(partial(api.proposals, self._address, card.view.approval))
            except Refused as error:
                proposed = Proposals([], str(error))
            choice.offer(proposed, for_group=bool(card.others))

    def _fetch(self) -> list[ApprovalView | RunView]:
        """Fetch what waits, oldest first, with requests before idle runs."""
        requests = list(api.approvals(self._address, state="pending", run=self._run, questions=True))
        runs = api.runs(self._address, labels=self._labels, needs="prompt")
        idle = sorted(
            (run for run in runs if self._run in (None, run.run)), key=lambda run: run.needs_since or ""
        )
        return [*(view for view in requests[::-1] if self._labels.items() <= view.labels.items()), *idle]

    def _why_closed(self, card: AnyCard) -> str:
        if isinstance(card, RequestCard):
            with suppress(Refused):
                if (now := api.approval(self._address, card.view.approval)).at == card.view.at:
                    return f"was {terminal.spell_verdict(now)}"
        return "waits for you no longer"

    def _merge(self, fresh: dict[Key, AnyCard]) -> bool:
        kept = []
        for card in self.cards:
            if now := fresh.pop(card.key, None):
                card.view, card.closed = now.view, ""
            if card is self.shown or now:
                kept.append(card)
            elif card.draft.strip():
                self._report(card, f"{card.name} waits no longer", "warn", draft=card.draft)
        arrived = [card for key, card in fresh.items() if key not in self._sent]
        self.cards = kept + arrived
        self._arrange()
        lingered = time.monotonic() - self._closed_at >= CLOSED_SECONDS
        if (shown := self.shown) and shown.closed and lingered and not shown.draft:
            self.turn(True)
        return bool(arrived)

    def _grouped(self) -> set[CallCard]:
        """Return the calls that are listed on another call's card."""
        return {other for card in self.cards if isinstance(card, CallCard) for other in card.others}

    def _arrange(self) -> None:
        """Put unseen cards next, and group identical calls. A group gains no member after it is shown."""
        self.cards[1:] = sorted(self.cards[1:], key=lambda card: 2 if card.seen else not card.urgent)
        calls = [card for card in self.cards if isinstance(card, CallCard)]
        unseen = {call for call in calls if not call.seen}
        for call in calls:
            call.others = [other for other in call.others if other in unseen]
        if not (shown := self.shown) or shown.seen:
            return
        shown.seen = True
        if isinstance(shown, CallCard) and not shown.apart:
            free = unseen - self._grouped() - {shown}
            shown.others = [c for c in calls if c in free and not c.apart and c.likeness == shown.likeness]

    def _bring_back(self, card: Card, why: str) -> None:
        assert isinstance(card, AnyCard)
        del self._sent[card.key]
        self.cards.insert(1, card)
        self._report(card, why, "bad")

    async def _follow_up(self) -> None:
        for key, (action, seq) in list(self._unconfirmed.items()):
            if key in self.news:
                with suppress(Refused):
                    sequel, final = await in_thread(partial(self._sequel, action.card, seq))
                    if sequel.text and key in self.news:
                        self.news[key] = _styled(
                            f"{action.done} {action.card.name}: {sequel.text}", sequel.tone
                        )
                    if not final:
                        continue
            del self._unconfirmed[key]

    def _sequel(self, card: Card, seq: int) -> tuple[outcomes.Sequel, bool]:
        """Return what the agent did with an answer, and whether that is final."""
        if isinstance(card, RequestCard):
            approval = api.approval(self._address, card.view.approval)
            return outcomes.sequel(approval), approval.state != "decided"
        run = api.run(self._address, card.name)
        if not (message := next((one for one in run.messages if one.seq == seq), None)):
            return outcomes.Sequel(), True
        return outcomes.of_message(run, seq), message.state != "waiting"

    def _report(self, card: Card, words: str, tone: outcomes.Tone = "plain", draft: str = "") -> None:
        self._post(card.key, _styled(words + (f". Your draft: {draft}" if draft.strip() else ""), tone))

    def _post(self, key: Key, line: Text) -> None:
        self.news.pop(key, None)
        self.news[key] = line
        if len(self.news) > NEWS_MAX:
            del self.news[next(iter(self.news))]


def _has_unread_reply(card: AnyCard) -> bool:
    return isinstance(card, IdleCard) and any(message.state == "waiting" for message in card.view.messages)


def _styled(words: str, tone: outcomes.Tone) -> Text:
    styles = {"good": "green", "bad": "red", "warn": "yellow", "plain": ""}
    return Text(one_line(words, NOTE_CHARS_MAX), styles[tone])
