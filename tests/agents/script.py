"""The steps of a script. Each is one answer of the model, and means the same for every agent."""

from collections.abc import Callable
from dataclasses import dataclass, field


@dataclass
class Say:
    """Words alone, which end the turn."""

    text: str


@dataclass
class Call:
    """A call of the tool that this agent knows by `tool`. `saying` goes before it, in the same answer."""

    tool: str
    input: dict = field(default_factory=dict)
    saying: str = ""


@dataclass
class Shell:
    """A command, for whichever tool runs commands. It asks to leave any sandbox."""

    command: str
    saying: str = ""


@dataclass
class Ask:
    """A question for the person, by whichever tool asks one."""

    text: str
    options: list[str]


class Subagent:
    """Starts a subagent that follows these steps, and waits for it unless `background` is set."""

    def __init__(self, *steps, background=False):
        self.steps = steps
        self.background = background


@dataclass
class Fail:
    """An HTTP error, which a retry gets too."""

    status: int = 400


# A function of the request is a step too. It returns the step to take, and may wait first.
Step = Say | Call | Shell | Ask | Subagent | Fail | Callable
