"""An openai-agents agent whose commands wait for the relay: python openai_agents_run.py "Run the tests" """

import asyncio
import json
import subprocess
import sys

from agents import Agent, ItemHelpers, RunHooks, Runner, function_tool

from relay.client import AsyncPublisher

MODEL = "gpt-5"


@function_tool(needs_approval=True)
def shell(command: str) -> str:
    """Run a shell command."""
    return subprocess.run(
        command, shell=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ).stdout


class Report(RunHooks):
    def __init__(self, relay):
        self.relay = relay

    async def on_llm_end(self, context, agent, response):
        for item in response.output:
            if item.type == "function_call":
                self.relay.tool_call(item.call_id, item.name, json.loads(item.arguments))
            elif text := ItemHelpers.extract_last_text(item):
                self.relay.said(text)
        used = response.usage
        cached = used.input_tokens_details.cached_tokens
        self.relay.usage(used.input_tokens, used.output_tokens, cache_read_tokens=cached, model=MODEL)

    async def on_tool_end(self, context, agent, tool, result):
        self.relay.tool_result(context.tool_call_id, result)


async def main(prompt):
    agent = Agent(name="coder", model=MODEL, tools=[shell])
    async with AsyncPublisher(harness="openai-agents") as relay:
        relay.start(prompt)
        result = await Runner.run(agent, prompt, hooks=Report(relay))
        while result.interruptions and not relay.cancelled:
            state = result.to_state()
            for call in result.interruptions:
                if answer := await relay.request_approval(call.name, json.loads(call.arguments)):
                    state.approve(call)
                else:
                    note = answer.note or "The call was not allowed."
                    state.reject(call, rejection_message=note)
                    relay.tool_result(call.call_id, note, ok=False)
            if not relay.cancelled:
                result = await Runner.run(agent, state, hooks=Report(relay))
        print(result.final_output or "")


asyncio.run(main(sys.argv[1]))
