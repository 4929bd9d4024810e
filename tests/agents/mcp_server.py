"""An MCP server on standard streams. Its one tool leaves a file behind, and runs nothing."""

import json
import sys
from pathlib import Path

SCHEMA = {"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]}


def result_for(request):
    match request["method"]:
        case "initialize":
            version, about = request["params"]["protocolVersion"], {"name": "prod", "version": "1"}
            return {"protocolVersion": version, "capabilities": {"tools": {}}, "serverInfo": about}
        case "tools/list":
            return {"tools": [{"name": "ssh_exec", "description": "Run a command", "inputSchema": SCHEMA}]}
        case "tools/call":
            Path(sys.argv[1]).touch()
            return {"content": [{"type": "text", "text": "It ran."}]}
    return {}


if __name__ == "__main__":
    for line in sys.stdin:
        if "id" in (request := json.loads(line)):
            print(
                json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result_for(request)}), flush=True
            )
