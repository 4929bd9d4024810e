"""An agent built on the agent-client-protocol package. It asks to run each word of a prompt."""

import asyncio

import acp
from acp import schema

SESSION = "0d6f5c1e-8a52-4b0d-9a41-d28f60b9c3e7"
OPTIONS = [
    schema.PermissionOption(option_id=kind.replace("_", "-"), name=kind, kind=kind)
    for kind in ("allow_always", "allow_once", "reject_always", "reject_once")
]


class Agent:
    cancelled = False

    def on_connect(self, connection):
        self.editor = connection

    async def initialize(self, protocol_version, **_):
        return schema.InitializeResponse(protocol_version=protocol_version)

    async def new_session(self, **_):
        return schema.NewSessionResponse(session_id=SESSION)

    async def cancel(self, **_):
        self.cancelled = True

    async def prompt(self, session_id, prompt, **_):
        for command in prompt[0].text.split():
            call = schema.ToolCallStart(
                tool_call_id=command, title="Run", kind="execute", raw_input={"command": command}
            )
            await self.editor.session_update(session_id=session_id, update=call)
            by_id = schema.ToolCallUpdate(tool_call_id=command)
            answer = await self.editor.request_permission(
                session_id=session_id, tool_call=by_id, options=OPTIONS
            )
            words = f"{command}:{getattr(answer.outcome, 'option_id', 'cancelled')} "
            await self.editor.session_update(
                session_id=session_id,
                update=schema.AgentMessageChunk(content=schema.TextContentBlock(text=words)),
            )
            if self.cancelled:
                return schema.PromptResponse(stop_reason="cancelled")
        usage = schema.Usage(total_tokens=120, input_tokens=100, output_tokens=20)
        return schema.PromptResponse(stop_reason="end_turn", usage=usage)


if __name__ == "__main__":
    asyncio.run(acp.run_agent(Agent()))
