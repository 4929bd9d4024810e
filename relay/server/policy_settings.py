"""Deadlines, rules, budgets, prices, quotas and notifications. A reload replaces all these settings."""

import logging
from collections import Counter
from collections.abc import Collection
from typing import TYPE_CHECKING, Annotated, Any, Literal
from urllib.parse import urlsplit

from msgspec import Meta, Struct

from relay.core.budgets import Budget
from relay.core.matching import Pattern, Selector, check_name, fits, listed, token_warnings
from relay.core.prices import Price
from relay.core.quotas import Quota
from relay.core.rules import Rule
from relay.units import Duration

if TYPE_CHECKING:
    from apprise import NotifyBase

REMINDERS_MAX = 50

Occasion = Literal["approval", "idle", "finished", "lost", "failed", "budget"]


# These libraries log addresses, even in warnings, and a destination's address is a secret.
for _library in ("apprise", "urllib3"):
    logging.getLogger(_library).propagate = False


class Delay(Duration):
    """A duration that may be zero."""

    @classmethod
    def parse(cls, value: object) -> Duration:
        return cls(0 if str(value).strip() in ("0", "0.0", "0s") else Duration.parse(value))


class Destination(Selector, kw_only=True):
    """Where notifications go. The journal knows it by `name`, since its address is a secret."""

    name: str
    url: Pattern | None = None
    webhook: Pattern | None = None
    secret: Pattern | None = None
    events: Occasion | Annotated[list[Occasion], Meta(min_length=1)] = "approval"
    after: Delay = Delay(10)
    remind: Duration = Duration(900)
    reminders: Annotated[int, Meta(ge=0, le=REMINDERS_MAX)] = 3
    gap: Duration = Duration(10)
    commands: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        check_name(self.name)
        if (self.url is None) == (self.webhook is None):
            raise ValueError(f"{self.name} needs either url, for an Apprise service, or webhook")
        if (self.webhook is None) != (self.secret is None):
            raise ValueError(f"{self.name}: a webhook needs a secret to sign with, and a url takes none")
        if self.webhook and not _is_http(self.webhook):
            raise ValueError(f"{self.name}: webhook must be an address such as https://example.com/hook")
        if self.url:
            open_service(self.url)

    def minds(self, event: str) -> bool:
        return fits(self.events, event)

    def __repr__(self) -> str:
        return f"Destination({self.name!r})"


class PolicySettings(Struct, kw_only=True):
    approval_timeout: Annotated[
        Duration | None, Meta(description="Deny a request that nobody has decided in this time.")
    ] = None
    public_url: Annotated[
        str | None, Meta(description="Where people open the dashboard, for links in notifications.")
    ] = None
    file_rules_only: Annotated[
        bool, Meta(description="Take no rules from people, and ignore those in the journal.")
    ] = False
    # Each may be written as one `[table]` or as several `[[tables]]`.
    rule: Rule | list[Rule] = []
    budget: Budget | list[Budget] = []
    price: Price | list[Price] = []
    quota: Quota | list[Quota] = []
    notify: Destination | list[Destination] = []

    def __post_init__(self) -> None:
        if self.public_url and (not _is_http(self.public_url) or set(self.public_url) & set("@?#")):
            raise ValueError(
                "public_url must be an address such as https://relay.example.com, with no token or query"
            )
        _check_distinct("rule", [rule.name for rule in listed(self.rule)])
        _check_distinct("notify", [destination.name for destination in listed(self.notify)])

    def warnings(self, publishers: Collection[str] = ()) -> list[str]:
        """Return warnings for valid tables that probably do not do what was meant."""
        tokens = [
            *((f"rule {rule.name}", rule.token) for rule in listed(self.rule)),
            *((f"notify {destination.name}", destination.token) for destination in listed(self.notify)),
            *(("budget", budget.token) for budget in listed(self.budget)),
            *(("price", price.token) for price in listed(self.price)),
            *(("quota", quota.token) for quota in listed(self.quota)),
        ]
        return [warning for rule in listed(self.rule) for warning in rule.warnings()] + [
            f"{table}: {warning}" for table, token in tokens for warning in token_warnings(token, publishers)
        ]


def open_service(url: str) -> "NotifyBase":
    """Open an Apprise service. The import is lazy, so a daemon without notifications does not load it."""
    import apprise

    unbranded = {"app_id": "relay", "app_desc": "relay", "image_url_mask": "", "image_url_logo": ""}
    # By default Apprise sends on threads of its own, which would delay the interpreter's exit.
    on_this_thread = {"async_mode": False, "service_timeout": 0}
    options: dict[str, Any] = unbranded | on_this_thread
    asset = apprise.AppriseAsset(**options)
    if (service := apprise.Apprise.instantiate(url.strip(), asset)) is None:
        raise ValueError(
            "url is none that Apprise knows: write one such as ntfys://HOST/TOPIC, "
            "or use webhook for a plain HTTP address"
        )
    return service


def _check_distinct(table: str, names: list[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise ValueError(f"{count} [[{table}]] tables are named {name}: give each a name of its own")


def _is_http(address: str) -> bool:
    try:
        parts = urlsplit(address)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
