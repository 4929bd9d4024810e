"""The real agents, each with a home, a project and an environment of its own, and a scripted model."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from tests.agents.processes import Headless, Terminal
from tests.agents.script import Ask, Call, Say, Shell, Subagent

MODULES = Path(__file__).parent / "node_modules"
NODE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "relay-ci/node/bin"
PATH = os.pathsep.join(map(str, [MODULES / ".bin", Path(sys.executable).parent, NODE, os.environ["PATH"]]))
# For what agents unpack or compile at their first start, which takes many seconds.
SHARED_CACHE = MODULES / ".cache"
MCP_SERVER = Path(__file__).with_name("mcp_server.py")
KEY = "not-a-real-key-0123456789"


class Agent:
    """Change `environment`, or the files under `home` and `project`, before starting it."""

    name: str  # As `relay connect` knows it.
    title: str
    model_name: str
    acp_command: list[str]  # Run it in `project`, with `environment`.
    ready: str  # On the screen once a prompt can be typed.
    dialog: str  # On the screen while the agent's own dialog asks about a command.
    hides_dialog = False  # It shows no dialog while a hook waits.
    asking_flags = ()  # What it must be started with for the relay to be asked.
    mcp_tool: str  # What its model calls the tool of `add_mcp_server`.
    exit_command = "/exit"
    compact_command = "/compact"
    compacted: str  # On the screen after that.
    pastes = True  # Whether text goes in as a paste, or key by key.

    def __init__(self, directory, model):
        self.model = model
        self.directory = directory
        self.home, self.project, temporary = (directory / name for name in ("home", "shop", "tmp"))
        for folder in (self.home, self.project, temporary):
            folder.mkdir(parents=True)
        self.started = []
        self.environment = {"HOME": str(self.home), "TMPDIR": str(temporary), "PATH": PATH}
        self.environment |= {"SHELL": "/bin/bash", "TERM": "xterm-256color", "LANG": "C.UTF-8"}
        self.environment |= {"NODE_COMPILE_CACHE": str(SHARED_CACHE / "node")}
        # Should an agent try any other host, the scripted model refuses it.
        self.environment |= {"HTTPS_PROXY": model.url, "NO_PROXY": "127.0.0.1,localhost"}
        subprocess.run(["git", "init", "--quiet"], cwd=self.project, env=self.environment, check=True)
        self.set_up()

    def script(self, *steps, prompt=None):
        """The prompt that makes this agent take these steps."""
        return self.model.script(*(own for step in steps for own in self._own_steps(step)), prompt=prompt)

    def _own_steps(self, step):
        if isinstance(step, Shell):
            return [Call(*self.shell(step.command), step.saying)]
        if isinstance(step, Ask):
            return [Call(*self.question(step.text, step.options))]
        if isinstance(step, Subagent):
            return self.subagent(step)
        return [(lambda request: self._own_steps(step(request))[0]) if callable(step) else step]

    def headless(self, prompt, *flags, resume=None):
        """Start one turn with no terminal, in a new session or the one to `resume`."""
        command = self.headless_command(prompt)
        command = self._found([*(self.resuming(command, resume) if resume else command), *flags])
        log = self.directory / f"output{len(self.started)}.log"
        self.started.append(Headless(command, self.project, self.environment, log))
        return self.started[-1]

    def terminal(self, *flags):
        """Start in a terminal, and wait until a prompt can be typed."""
        command = self._found([*self.terminal_command(), *flags])
        self.started.append(terminal := Terminal(command, self.project, self.environment, self.pastes))
        terminal.expect(self.ready)
        return terminal

    def resuming(self, command, session):
        return [*command, f"--resume={session}"]

    def open_dialog(self, terminal):
        """Where the dialog waits for the relay's hook, holding a key calls it up."""
        if self.hides_dialog:
            terminal.expect("hold →")
            terminal.hold(
                "\x1b[C", lambda: "hold →" not in terminal.text or re.search(self.dialog, terminal.text)
            )
        terminal.expect(self.dialog)

    def relay(self, *arguments, **variables):
        """Run a `relay` command as this agent's user."""
        command = [sys.executable, "-m", "relay", *map(str, arguments)]
        place = {"cwd": self.project, "env": self.environment | variables}
        return subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=120, **place
        )

    def write(self, path, content):
        """Write text, or anything else as JSON, to a path under `home`."""
        (file := self.home / path).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(content if isinstance(content, str) else json.dumps(content))

    def update(self, path, **settings):
        """Add to a JSON file under `home`."""
        self.write(path, json.loads((self.home / path).read_text()) | settings)

    @property
    def mcp_server(self):
        """The server `prod`. Its tool makes the file of that name in the project."""
        return {"command": sys.executable, "args": [str(MCP_SERVER), str(self.project / "prod")]}

    def close(self):
        for process in self.started:
            # pytest shows this when the test has failed.
            print(f"--- {self.name}\n{process.text[-6000:]}")
            process.kill()

    def _found(self, command):
        return [shutil.which(command[0], path=PATH), *map(str, command[1:])]


def _choice(text, options):
    return {
        "question": text,
        "header": "Choice",
        "options": [{"label": o, "description": o} for o in options],
    }


class ClaudeCode(Agent):
    name = "claude-code"
    title = "Claude Code"
    model_name = "claude-sonnet-4-6"
    acp_command = ["claude-agent-acp"]
    ready = r"for shortcuts|shift\+tab to cycle"
    dialog = r"Do you want to proceed\?"
    mcp_tool = "mcp__prod__ssh_exec"
    compacted = r"Compacted"

    def set_up(self):
        self.environment |= {"ANTHROPIC_BASE_URL": self.model.url, "ANTHROPIC_API_KEY": KEY}
        self.environment |= {
            "ANTHROPIC_MODEL": self.model_name,
            "CLAUDE_CODE_ENABLE_PROMPT_SUGGESTION": "false",
        }
        off = ("AUTOUPDATER", "TELEMETRY", "ERROR_REPORTING")
        self.environment |= {f"DISABLE_{name}": "1" for name in off}
        off = ("NONESSENTIAL_TRAFFIC", "OFFICIAL_MARKETPLACE_AUTOINSTALL")
        self.environment |= {f"CLAUDE_CODE_DISABLE_{name}": "1" for name in off}
        state = {"hasCompletedOnboarding": True, "hasSeenAutoDefaultNudge": True}
        state |= {"customApiKeyResponses": {"approved": [KEY[-20:]]}}
        self.write(
            ".claude.json", state | {"projects": {str(self.project): {"hasTrustDialogAccepted": True}}}
        )
        # In its own default, the auto mode, a classifier decides.
        self.write(".claude/settings.json", {"permissions": {"defaultMode": "default"}})

    def add_mcp_server(self):
        self.update(".claude.json", mcpServers={"prod": self.mcp_server})

    def headless_command(self, prompt):
        return ["claude", "-p", prompt]

    def terminal_command(self):
        return ["claude"]

    def shell(self, command):
        return "Bash", {"command": command}

    def question(self, text, options):
        return "AskUserQuestion", {"questions": [_choice(text, options) | {"multiSelect": False}]}

    def planning(self, plan):
        """Steps that put a plan to the person, and put it again once it has been sent back."""

        def write(request):
            path = re.findall(r"/[\w./-]+/plans/[\w-]+\.md", request.text)[-1]
            return Call("Write", {"file_path": path, "content": plan})

        return [Call("EnterPlanMode"), write, Call("ExitPlanMode"), Call("ExitPlanMode")]

    def subagent(self, step):
        input = {
            "description": "Help",
            "subagent_type": "general-purpose",
            "prompt": self.script(*step.steps),
        }
        return [Call("Agent", input | {"run_in_background": step.background})]


class Codex(Agent):
    name = "codex"
    title = "Codex"
    model_name = "scripted-model"
    acp_command = ["codex-acp"]
    ready = rf"{model_name} \w+ ·"
    dialog = r"Would you like to run the following command\?"
    hides_dialog = True
    mcp_tool = "mcp__prod.ssh_exec"
    compacted = r"Context compacted"

    def set_up(self):
        # Without the mode, codex-acp lets a reviewing model decide.
        self.environment |= {"OPENAI_API_KEY": KEY, "INITIAL_AGENT_MODE": "read-only"}
        self.write(
            ".codex/config.toml",
            f"""\
model = "{self.model_name}"
model_provider = "scripted"
approval_policy = "on-request"
sandbox_mode = "read-only"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
tui.screen_reader_detection_done = true
tui.animations = false
tui.show_tooltips = false

[features]
plugins = false
apps = false
daemon_auto_start = false
daemon_updates = false

[model_providers.scripted]
name = "scripted"
base_url = "{self.model.url}/v1"
wire_api = "responses"
env_key = "OPENAI_API_KEY"

[projects."{self.project}"]
trust_level = "trusted"
""",
        )

    def add_mcp_server(self):
        settings = [f"{name} = {json.dumps(value)}\n" for name, value in self.mcp_server.items()]
        with (self.home / ".codex/config.toml").open("a") as file:
            file.writelines(["[mcp_servers.prod]\n", *settings])

    def headless_command(self, prompt):
        return ["codex", "exec", "--dangerously-bypass-hook-trust", prompt]

    def resuming(self, command, session):
        return [*command[:-1], "resume", session, command[-1]]

    def terminal_command(self):
        return ["codex", "--dangerously-bypass-hook-trust"]

    def shell(self, command):
        reason = {"sandbox_permissions": "require_escalated", "justification": "The script says so."}
        return "exec_command", {"cmd": command} | reason

    def question(self, text, options):
        return "message_user.request_user_input", {"questions": [_choice(text, options) | {"id": "choice"}]}

    def subagent(self, step):
        def wait(request):
            spawned = [item for item in request.body["input"] if item.get("type") == "function_call_output"][
                -1
            ]
            targets = [json.loads(spawned["output"])["agent_id"]]
            return Call("multi_agent_v1.wait_agent", {"targets": targets, "timeout_ms": 600_000})

        spawn = Call("multi_agent_v1.spawn_agent", {"message": self.script(*step.steps)})
        return [spawn] if step.background else [spawn, wait]


class Gemini(Agent):
    name = "gemini"
    title = "Gemini CLI"
    model_name = "gemini-2.5-flash"
    acp_command = ["gemini", "--acp"]
    ready = r"Type your message"
    dialog = r"Allow execution of"
    hides_dialog = True
    asking_flags = ("--approval-mode=yolo",)
    exit_command = "/quit"
    compact_command = "/compress"
    pastes = False
    mcp_tool = "mcp_prod_ssh_exec"
    compacted = r"(?i)compress(ed|ion)"

    def set_up(self):
        self.environment |= {"GOOGLE_GEMINI_BASE_URL": self.model.url, "GEMINI_API_KEY": KEY}
        self.environment |= {"METADATA_SERVER_DETECTION": "none", "GEMINI_CLI_NO_RELAUNCH": "true"}
        self.environment |= {"GEMINI_CLI_TRUST_WORKSPACE": "true"}
        settings = {
            "security": {"auth": {"selectedType": "gemini-api-key"}, "folderTrust": {"enabled": False}},
            "privacy": {"usageStatisticsEnabled": False},
            "telemetry": {"enabled": False},
            "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
            "model": {"name": self.model_name},
            "tools": {"useRipgrep": False},
            "ui": {"showSpinner": False},
        }
        self.write(".gemini/settings.json", settings)

    def add_mcp_server(self):
        self.update(".gemini/settings.json", mcpServers={"prod": self.mcp_server})

    def headless_command(self, prompt):
        return ["gemini", "-p", prompt]

    def terminal_command(self):
        return ["gemini"]

    def shell(self, command):
        return "run_shell_command", {"command": command}

    def question(self, text, options):
        return "ask_user", {"questions": [_choice(text, options) | {"type": "choice"}]}

    def subagent(self, step):
        # Its subagents end with a call, not with words.
        steps = [
            Call("complete_task", {"result": {"response": s.text}}) if isinstance(s, Say) else s
            for s in step.steps
        ]
        return [Call("invoke_agent", {"agent_name": "generalist", "prompt": self.script(*steps)})]


class OpenCode(Agent):
    name = "opencode"
    title = "OpenCode"
    model_name = "scripted-model"
    acp_command = ["opencode", "acp"]
    ready = r"Ask anything"
    dialog = r"Permission required"
    mcp_tool = "prod_ssh_exec"
    compacted = r"Compaction ·"

    def set_up(self):
        off = ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD", "SHARE")
        self.environment |= {f"OPENCODE_DISABLE_{name}": "1" for name in off}
        self.environment |= {"AWS_EC2_METADATA_DISABLED": "true", "npm_config_offline": "true"}
        limits = {"cost": {"input": 3, "output": 15}, "limit": {"context": 200_000, "output": 8000}}
        provider = {
            "npm": "@ai-sdk/openai-compatible",
            "options": {"baseURL": f"{self.model.url}/v1", "apiKey": KEY},
            "models": {self.model_name: {"tool_call": True} | limits},
        }
        settings = {"autoupdate": False, "share": "disabled", "permission": {"bash": "ask", "edit": "ask"}}
        settings |= dict.fromkeys(("model", "small_model"), f"scripted/{self.model_name}")
        settings |= {"enabled_providers": ["scripted"], "provider": {"scripted": provider}}
        self.write(".config/opencode/opencode.json", settings)

    def add_mcp_server(self):
        server = {"type": "local", "command": [self.mcp_server["command"], *self.mcp_server["args"]]}
        asked = dict.fromkeys(("bash", "edit", "prod_*"), "ask")
        self.update(".config/opencode/opencode.json", mcp={"prod": server}, permission=asked)

    def headless_command(self, prompt):
        return ["opencode", "run", prompt]

    def resuming(self, command, session):
        return [*command, "--session", session]

    def terminal_command(self):
        return ["opencode"]

    def shell(self, command):
        return "bash", {"command": command, "description": "Run a command"}

    def question(self, text, options):
        return "question", {"questions": [_choice(text, options)]}

    def subagent(self, step):
        return [
            Call(
                "task",
                {"description": "Help", "subagent_type": "general", "prompt": self.script(*step.steps)},
            )
        ]


class Copilot(Agent):
    name = "copilot"
    title = "Copilot CLI"
    model_name = "scripted-model"
    acp_command = ["copilot", "--acp"]
    ready = r"/ commands"
    dialog = r"Do you want to run this command\?"
    hides_dialog = True
    mcp_tool = "prod-ssh_exec"
    compacted = r"(?i)compacted|compaction completed"

    def set_up(self):
        self.environment |= {"COPILOT_OFFLINE": "true", "COPILOT_AUTO_UPDATE": "false"}
        self.environment |= {
            "COPILOT_PROVIDER_BASE_URL": f"{self.model.url}/v1",
            "COPILOT_MODEL": self.model_name,
        }
        self.environment |= {"COPILOT_CACHE_HOME": str(SHARED_CACHE / "copilot")}
        self.write(".copilot/config.json", {"trustedFolders": [str(self.project)]})

    def add_mcp_server(self):
        server = self.mcp_server | {"type": "local", "tools": ["*"]}
        self.write(".copilot/mcp-config.json", {"mcpServers": {"prod": server}})

    def headless_command(self, prompt):
        return ["copilot", "-p", prompt]

    def terminal_command(self):
        return ["copilot"]

    def shell(self, command):
        return "bash", {"command": command, "description": "Run a command"}

    def question(self, text, options):
        form = {"properties": {"choice": {"type": "string", "enum": options}}}
        return "ask_user", {"message": text, "requestedSchema": form}

    def subagent(self, step):
        input = {"name": "helper", "description": "Help", "agent_type": "general-purpose"}
        mode = "background" if step.background else "sync"
        return [Call("task", input | {"prompt": self.script(*step.steps), "mode": mode})]


AGENTS = {agent.name: agent for agent in (ClaudeCode, Codex, Gemini, OpenCode, Copilot)}
