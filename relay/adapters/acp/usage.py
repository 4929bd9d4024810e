"""The tokens of one turn, from the result of `session/prompt`, whichever way the agent counts them."""

from typing import Any

from msgspec.structs import asdict

from relay.adapters.acp.agents import Agent
from relay.adapters.acp.messages import field_of, items_of
from relay.adapters.acp.sessions import Session
from relay.dialects.facts import Usage


def usage_events(result: Any, agent: Agent, session: Session) -> list[dict[str, Any]]:
    """Return a usage event for each model."""
    quota = field_of(result, "_meta", "quota")
    turn = _read(field_of(result, "usage") or field_of(quota, "token_count"), agent)
    by_model: dict[str, Usage] = {}
    for row in items_of(quota, "model_usage"):
        if isinstance(name := field_of(row, "model"), str):
            by_model[name] = by_model.get(name, Usage()).plus(_read(field_of(row, "token_count"), agent))
    # Neither source is complete: Claude counts subagents only in the rows by model, and Gemini counts cached
    # tokens only in the turn's total. So what the rows lack is added to the main model.
    for usage in by_model.values():
        turn = turn.minus(usage)
    rest = Usage.of(turn.input_tokens, turn.output_tokens, turn.cache_read_tokens, turn.cache_write_tokens)
    main = max(by_model, key=lambda name: by_model[name].tokens, default=session.settings.model)
    # The main model goes last, because a run shows its latest model.
    by_model[main] = by_model.pop(main, Usage()).plus(rest)
    unreported = not field_of(result, "usage") and not quota
    # No agent counts a model call that a cancel cut short.
    partial = agent.reports_part_of_usage or unreported or field_of(result, "stopReason") == "cancelled"
    partial |= agent.reports_part_after_resume and session.settings.just_resumed
    total = {"type": "relay.usage_total", "key": session.instance}
    head = (total if agent.reports_running_total else {"type": "relay.usage"}) | {"partial": partial}
    return [head | {"model": name} | asdict(usage) for name, usage in by_model.items()]


def _read(counts: Any, agent: Agent) -> Usage:
    def count(*names: str) -> int:
        return next((n for name in names if type(n := field_of(counts, name)) is int and n > 0), 0)

    input, output = count("inputTokens", "input_tokens"), count("outputTokens", "output_tokens")
    read = count("cachedReadTokens", "cachedInputTokens")
    written = count("cachedWriteTokens", "cacheWriteInputTokens")
    cached, thoughts = read + written, count("thoughtTokens", "reasoningOutputTokens")
    # The protocol does not say whether the input includes cached tokens, or the output thoughts. So pick the
    # reading that adds up to the total.
    likely = (0 if agent.input_includes_cache and cached <= input else cached, thoughts)
    readings = (likely, (cached, 0), (0, 0), (cached, thoughts), (0, thoughts))
    beyond = count("totalTokens") - input - output
    more_input, more_output = next((apart for apart in readings if sum(apart) == beyond), likely)
    return Usage.of(input + more_input, output + more_output, read, written)
