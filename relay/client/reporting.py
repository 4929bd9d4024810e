"""The publisher methods that report a timeline and usage. Each publishes one event of the relay dialect."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

from relay.client.events import as_line


class Reporter(ABC):
    @abstractmethod
    def publish(self, event: object) -> None: ...

    @abstractmethod
    def publish_prompt(self, event: object) -> None: ...

    def prompt(self, text: str, *, task: str = "") -> None:
        """Report a person's prompt. The first prompt becomes the goal of a run that has none."""
        if task:
            self._report("relay.prompt", text=text, task=task)
        else:
            self.publish_prompt({"type": "relay.prompt", "text": text})

    def said(self, text: str, *, task: str = "") -> None:
        """Report what the model said."""
        self._report("relay.said", text=text, task=task)

    def tool_call(
        self, id: str, tool: str, input: Mapping[str, Any] | None = None, *, task: str = ""
    ) -> None:
        """Report a call that the model made. To ask for permission, use `request_approval` instead."""
        self._report("relay.tool_call", id=id, tool=tool, input=dict(input or {}), task=task)

    def tool_result(self, id: str, output: object = "", *, ok: bool = True, task: str = "") -> None:
        """Report the result of the call `id`. Output that is not text is written as JSON."""
        text = output if isinstance(output, str) else as_line(output).decode(errors="replace")
        self._report("relay.tool_result", id=id, ok=ok, output=text, task=task)

    def turn_ended(self, *, task: str = "") -> None:
        """Report that the agent now waits for its next prompt."""
        self._report("relay.turn_ended", task=task)

    def usage(
        self,
        input_tokens: int = 0,
        output_tokens: int = 0,
        *,
        cache_read_tokens: int = 0,
        cache_write_tokens: int = 0,
        usd: float | None = None,
        model: str = "",
        key: str = "",
    ) -> None:
        """Report usage to add, or with `key`, the running total for that key.

        `input_tokens` includes the cached tokens.
        """
        self._report(
            "relay.usage_total" if key else "relay.usage",
            key=key,
            input_tokens=input_tokens,
            output_tokens=output_tokens,
            cache_read_tokens=cache_read_tokens,
            cache_write_tokens=cache_write_tokens,
            usd=usd,
            model=model,
        )

    def _report(self, type: str, **fields: object) -> None:
        optional = ("task", "key", "model", "usd")
        given = {
            name: value for name, value in fields.items() if name not in optional or value not in ("", None)
        }
        self.publish({"type": type} | given)
