"""The four model APIs: where each has the user's words and the tools, and how it streams one answer."""

import json
from dataclasses import dataclass

# What every answer reports. The APIs differ on whether their input count includes the cached tokens.
FRESH_TOKENS, CACHED_TOKENS, OUTPUT_TOKENS = 1000, 200, 50
INPUT_TOKENS = FRESH_TOKENS + CACHED_TOKENS


@dataclass
class Answer:
    id: str
    model: str
    text: str = ""
    tool: str = ""
    input: dict | None = None

    @property
    def pieces(self):
        """The text in two chunks, as a real model sends several."""
        middle = len(self.text) // 2
        return [piece for piece in (self.text[:middle], self.text[middle:]) if piece]


def _user_texts(messages, key="content"):
    for message in messages:
        if message.get("role") == "user":
            parts = message[key]
            yield from [parts] if isinstance(parts, str) else (part.get("text", "") for part in parts)


class Messages:
    """Anthropic's."""

    def user_texts(self, body):
        return _user_texts(body["messages"])

    def tools(self, body):
        return {tool["name"]: tool for tool in body.get("tools", [])}

    def whole(self, answer):
        content = [{"type": "text", "text": answer.text}] if answer.text else []
        if answer.tool:
            content += [
                {"type": "tool_use", "id": f"toolu_{answer.id}", "name": answer.tool, "input": answer.input}
            ]
        usage = {"input_tokens": FRESH_TOKENS, "output_tokens": OUTPUT_TOKENS}
        usage |= {"cache_read_input_tokens": CACHED_TOKENS, "cache_creation_input_tokens": 0}
        message = {"id": f"msg_{answer.id}", "type": "message", "role": "assistant", "model": answer.model}
        reason = "tool_use" if answer.tool else "end_turn"
        return message | {"content": content, "stop_reason": reason, "stop_sequence": None, "usage": usage}

    def stream(self, answer):
        whole = self.whole(answer)
        start = whole | {"content": [], "stop_reason": None, "usage": whole["usage"] | {"output_tokens": 1}}
        yield {"type": "message_start", "message": start}
        for index, block in enumerate(whole["content"]):
            if block["type"] == "text":
                empty, deltas = {"text": ""}, [{"type": "text_delta", "text": text} for text in answer.pieces]
            else:
                empty = {"input": {}}
                deltas = [{"type": "input_json_delta", "partial_json": json.dumps(answer.input)}]
            yield {"type": "content_block_start", "index": index, "content_block": block | empty}
            yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
            yield {"type": "content_block_stop", "index": index}
        delta = {"stop_reason": whole["stop_reason"], "stop_sequence": None}
        yield {"type": "message_delta", "delta": delta, "usage": {"output_tokens": OUTPUT_TOKENS}}
        yield {"type": "message_stop"}


class Responses:
    """OpenAI's newer one. A tool in a namespace is named `namespace.tool` here."""

    def user_texts(self, body):
        return [body["input"]] if isinstance(body["input"], str) else _user_texts(body["input"])

    def tools(self, body):
        found = {}
        for tool in body.get("tools", []):
            if tool["type"] == "namespace":
                found |= {f"{tool['name']}.{inner['name']}": inner for inner in tool["tools"]}
            else:
                found[tool.get("name", tool["type"])] = tool
        return found

    def whole(self, answer):
        output = []
        if answer.text:
            content = [{"type": "output_text", "text": answer.text, "annotations": []}]
            output += [{"type": "message", "id": f"msg_{answer.id}", "role": "assistant", "content": content}]
        if answer.tool:
            namespace, _, name = answer.tool.rpartition(".")
            call = {"type": "function_call", "id": f"fc_{answer.id}", "call_id": f"call_{answer.id}"}
            call |= {"name": name, "arguments": json.dumps(answer.input)}
            output += [call | ({"namespace": namespace} if namespace else {})]
        usage = {"input_tokens": INPUT_TOKENS, "input_tokens_details": {"cached_tokens": CACHED_TOKENS}}
        usage |= {"output_tokens": OUTPUT_TOKENS, "output_tokens_details": {"reasoning_tokens": 0}}
        usage |= {"total_tokens": INPUT_TOKENS + OUTPUT_TOKENS}
        response = {"id": f"resp_{answer.id}", "object": "response", "model": answer.model, "created_at": 0}
        output = [item | {"status": "completed"} for item in output]
        return response | {"status": "completed", "output": output, "usage": usage}

    def stream(self, answer):
        whole = self.whole(answer)
        yield {
            "type": "response.created",
            "response": whole | {"status": "in_progress", "output": [], "usage": None},
        }
        for index, item in enumerate(whole["output"]):
            is_text = item["type"] == "message"
            begun = item | {"content": []} if is_text else item
            yield {"type": "response.output_item.added", "output_index": index, "item": begun}
            place = {"item_id": item["id"], "output_index": index, "content_index": 0}
            for text in answer.pieces if is_text else ():
                yield {"type": "response.output_text.delta", "delta": text} | place
            yield {"type": "response.output_item.done", "output_index": index, "item": item}
        yield {"type": "response.completed", "response": whole}


class ChatCompletions:
    """OpenAI's older one."""

    def user_texts(self, body):
        return _user_texts(body["messages"])

    def tools(self, body):
        return {tool[tool["type"]]["name"]: tool for tool in body.get("tools", [])}

    def whole(self, answer):
        message = {"role": "assistant", "content": answer.text or None}
        if answer.tool:
            function = {"name": answer.tool, "arguments": json.dumps(answer.input)}
            message["tool_calls"] = [
                {"index": 0, "id": f"call_{answer.id}", "type": "function", "function": function}
            ]
        choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if answer.tool else "stop"}
        usage = {"prompt_tokens": INPUT_TOKENS, "prompt_tokens_details": {"cached_tokens": CACHED_TOKENS}}
        usage |= {"completion_tokens": OUTPUT_TOKENS, "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS}
        head = {
            "id": f"chatcmpl-{answer.id}",
            "object": "chat.completion",
            "created": 0,
            "model": answer.model,
        }
        return head | {"choices": [choice], "usage": usage}

    def stream(self, answer):
        whole = self.whole(answer)
        (choice,), usage = whole.pop("choices"), whole.pop("usage")
        head = whole | {"object": "chat.completion.chunk"}
        deltas = [{"role": "assistant", "content": text} for text in answer.pieces]
        if answer.tool:
            deltas += [{"role": "assistant", "tool_calls": choice["message"]["tool_calls"]}]
        yield from (
            head | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas
        )
        last = {"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}
        yield head | {"choices": [last], "usage": usage}
        yield "[DONE]"


class GenerateContent:
    """Google's. Every chunk repeats the count of the prompt, and only the last has the whole output's."""

    def user_texts(self, body):
        return _user_texts(body["contents"], "parts")

    def tools(self, body):
        groups = body.get("tools", [])
        return {tool["name"]: tool for group in groups for tool in group.get("functionDeclarations", [])}

    def whole(self, answer):
        return self._chunk(answer, self._parts(answer), last=True)

    def stream(self, answer):
        *first, last = self._parts(answer)
        yield from (self._chunk(answer, [part], last=False) for part in first)
        yield self._chunk(answer, [last], last=True)

    def _parts(self, answer):
        call = [{"functionCall": {"name": answer.tool, "args": answer.input}}] if answer.tool else []
        return [{"text": text} for text in answer.pieces] + call

    def _chunk(self, answer, parts, last):
        candidate = {"index": 0, "content": {"role": "model", "parts": parts}}
        output = OUTPUT_TOKENS if last else 1
        usage = {"promptTokenCount": INPUT_TOKENS, "cachedContentTokenCount": CACHED_TOKENS}
        usage |= {"candidatesTokenCount": output, "totalTokenCount": INPUT_TOKENS + output}
        candidates = [candidate | ({"finishReason": "STOP"} if last else {})]
        return {
            "candidates": candidates,
            "usageMetadata": usage,
            "modelVersion": answer.model,
            "responseId": answer.id,
        }


# By the end of the request's path.
APIS = {
    "/messages": Messages(),
    "/responses": Responses(),
    "/chat/completions": ChatCompletions(),
    ":streamGenerateContent": GenerateContent(),
    ":generateContent": GenerateContent(),
}
