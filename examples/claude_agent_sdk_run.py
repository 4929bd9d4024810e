"""A claude-agent-sdk agent whose calls wait for the relay: python claude_agent_sdk_run.py "Run the tests" """

import asyncio
import sys

import claude_agent_sdk as sdk

from relay.client import AsyncPublisher


def report(relay, message):
    if isinstance(message, sdk.AssistantMessage | sdk.UserMessage):
        task = message.parent_tool_use_id or ""
        for block in message.content:
            if isinstance(block, sdk.TextBlock) and isinstance(message, sdk.AssistantMessage):
                relay.said(block.text, task=task)
            elif isinstance(block, sdk.ToolUseBlock):
                relay.tool_call(block.id, block.name, block.input, task=task)
            elif isinstance(block, sdk.ToolResultBlock):
                relay.tool_result(block.tool_use_id, block.content or "", ok=not block.is_error, task=task)
    elif isinstance(message, sdk.ResultMessage):
        # These are the session's totals, subagents included. With `key`, a later turn's replace them.
        for model, used in (message.model_usage or {}).items():
            read, written = used["cacheReadInputTokens"], used["cacheCreationInputTokens"]
            counts = {"cache_read_tokens": read, "cache_write_tokens": written, "usd": used["costUSD"]}
            input_tokens = used["inputTokens"] + read + written
            relay.usage(input_tokens, used["outputTokens"], **counts, model=model, key=model)
        relay.end("cancelled" if relay.cancelled else "error" if message.is_error else "success")
        print(message.result or "")


async def main(prompt):
    async with AsyncPublisher(harness="claude-agent-sdk") as relay:

        async def ask(tool, input, context):
            if answer := await relay.request_approval(tool, input):
                return sdk.PermissionResultAllow()
            note = answer.note or "The call was not allowed."
            return sdk.PermissionResultDeny(message=note, interrupt=bool(relay.cancelled))

        relay.start(prompt)
        # In the auto mode a classifier would decide, and nothing would be asked.
        options = sdk.ClaudeAgentOptions(permission_mode="default", can_use_tool=ask)
        async with sdk.ClaudeSDKClient(options) as client:
            await client.query(prompt)
            async for message in client.receive_response():
                report(relay, message)


asyncio.run(main(sys.argv[1]))
