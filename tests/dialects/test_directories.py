"""A request says where the agent works, so that rules can resolve relative paths."""

import json

import pytest

from relay.core.calls import call_among
from relay.dialects import decode

HOOK = {"hook_event_name": "PermissionRequest", "session_id": "s", "tool_name": "Edit"}
PERMISSION = {"id": "p1", "sessionID": "s", "permission": "edit"}


@pytest.mark.parametrize(
    ("dialect", "event", "field"),
    [
        ("claude-code", HOOK, "cwd"),
        ("codex", HOOK, "cwd"),
        ("copilot", {"hookName": "permissionRequest", "sessionId": "s", "toolName": "edit"}, "cwd"),
        ("opencode", {"type": "permission.asked", "properties": PERMISSION}, "directory"),
        ("relay", {"type": "relay.approval_requested", "id": "a1", "tool": "edit"}, "directory"),
    ],
)
def test_only_an_absolute_directory_of_a_sensible_length_counts(dialect, event, field):
    for given, kept in (("/srv/shop", "/srv/shop"), ("shop", ""), ("/" + "a" * 2000, ""), (None, "")):
        decoded = decode(json.dumps(event | {field: given}).encode(), dialect)
        assert call_among(decoded.facts()).directory == kept
