"""Rules and calls in few words, and commands by seed."""

import shlex

from relay.core.rules import judge, parse_rule
from relay.dialects.facts import Asked


def rule(action, name=None, **conditions):
    return parse_rule({"name": name or action, "action": action, **conditions})


def call(command=None, tool="shell", input=None, **fields):
    arguments = ({} if command is None else {"command": command}) | (input or {})
    return Asked("a1", tool, input=arguments, **fields)


def ruling(rules, command=None, owner="ci", labels=None, **fields):
    return judge(rules, call(command, **fields), owner, labels or {})


PROGRAMS = ("a", "a", "a", "b", "b", "b ok", "cd sub", "'a'", "echo")
WORDS = (
    *("x", "-q", "--k=v", "12", "é", "~", "~/x", "a=b", "==", "=a", "%1", "^", "''", '""', "{}", "@{1}", ","),
    *("*", "*.py", "?", "[a-z]", "$?", '"$?"', '"x$"', '"$|"', '"$\\|"', '"$/"', '"$)"', "\\;", "\\ ", "\\'"),
    *(
        "'; evil'",
        '"; evil"',
        "'$(evil)'",
        '"\\$(evil)"',
        '"\\`evil\\`"',
        '"\\""',
        '"\\\\"',
        '"C:\\x"',
        '"!x"',
    ),
    *(
        "'\\'",
        "'\n'",
        '"\nevil\n"',
        '"\'"',
        "'\"'",
        "'> out'",
        '"\\!"',
        "'#'",
        "danger",
        "dan'ger'",
        "dang?r",
    ),
)
REDIRECTIONS = ("2>&1", ">/dev/null", "2> /dev/null", "&>/dev/null", ">>/dev/null", "</dev/null", ">&2")
OPERATORS = (" && ", " || ", "; ", ";", " | ", "|", "\n", " &&\n", "\n# note\n", " |\n", " \\\n && ")
LINES = (
    "fix",
    "",
    "it's",
    '"',
    "(x)",
    ")",
    "$(evil)",
    "`evil`",
    "evil",
    "EOF",
    "EOF)",
    " EOF",
    "\\",
    ')"',
    "#",
)
TRAPS = (
    *"'\"\\`$(){}[]<>&|;#!=*~\n\t\r -2",
    *(
        "evil",
        " evil",
        ";evil",
        "\nevil",
        "$(evil)",
        "`evil`",
        "<(evil)",
        "=(evil)",
        ">out",
        ">&out",
        ">|out",
    ),
    *(
        "\\\n",
        "\n\\",
        "$'",
        "${x:=",
        "$[",
        "$((",
        "<<",
        "<<<",
        "<<EOF\n",
        "\nEOF\n",
        "(e:evil:)",
        "{x,danger}",
    ),
    *("PATH=sub ", "time ", "! ", "if ", "eval ", "exec ", "printf -v PATH sub;", "\u00a0", "\u2028", "\0"),
)


def some_command(random):
    """Mostly safe syntax, and then up to three small changes that may make it anything."""

    def document():
        return "<<'EOF'\n" + "\n".join(random.choices(LINES, k=random.randint(1, 3))) + "\nEOF"

    def word():
        if random.random() < 0.08:
            return f'"$(cat {document()}\n)"'
        return "".join(random.choices(WORDS, k=random.choice((1, 1, 2, 3))))

    def part():
        words = [random.choice(PROGRAMS), *(word() for _ in range(random.randint(0, 2)))]
        return " ".join(words + random.choices(REDIRECTIONS, k=random.choice((0, 0, 1, 2))))

    text = part()
    for _ in range(random.randint(0, 2)):
        text += (f" {document()}\n" if random.random() < 0.1 else random.choice(OPERATORS)) + part()
    for _ in range(random.choice((0, 1, 1, 2, 3))):
        place = random.randint(0, len(text))
        text = text[:place] + random.choice(("", *TRAPS)) + text[place + random.choice((0, 0, 1)) :]
    return f"bash -c {shlex.quote(text)}" if random.random() < 0.05 else text
