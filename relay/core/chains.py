"""Splits a command into the simple commands that it runs, for rules with `chains = true`.

Two parsers must agree. Ours accepts only syntax that is safe and means the same in bash, dash and zsh, and
yields the words. Then tree-sitter's Bash grammar must find the same programs, in lists and pipelines only.
The grammar alone is not enough: it misreads some text, and takes quadratic time over other text.
"""

import re
from collections.abc import Iterator

import tree_sitter
import tree_sitter_bash
from msgspec import Struct

from relay.core import shell
from relay.text import visible

PARTS_MAX = 50
WORDS_MAX = 500

_ENDS = r"(?=[ \t\n;&|]|\Z)"
_HERE = r"""<<[ ]?(?P<quote>['"])(?P<end>[A-Za-z_]{1,32})(?P=quote)\n(?P<body>.*?)\n(?P=end)"""
# In zsh, a bracket or a colon after `$?` would start a subscript or a modifier.
_STATUS = r"\$\?(?![\[:])"
_BETWEEN_WORDS = re.compile(
    rf"""
      (?P<comment>(?<![^\n])[ \t]*+\#[\w \t@%+=:,./-]*+(?=\n|\Z))
    | (?P<blank>[ \t]++(?:\\\n)?)
    | (?P<redirection>(?:(?:[12&]?>>?|<)[ ]?/dev/null|2>&1|1?>&2){_ENDS})
    | (?P<document>{_HERE}(?=\n|\Z))
    | (?P<operator>&&|\|\||[;|\n])
    """,
    re.VERBOSE | re.DOTALL,
)
_WITHIN_WORD = re.compile(
    rf"""
      (?P<bare>@\{{\w+\}}|(?<=[ ])\{{\}}{_ENDS}|[\w@%+=:,./~^-])
    | (?P<varying>[*?]|\[[\w.-]+\]|{_STATUS})
    | \\(?P<escaped>[ -/:-@\[-`{{-~])
    | '(?P<single>[^']*+)'
    | (?P<message>"\$\(cat[ ]{_HERE}\n[ \t]*\)")
    | "(?P<double>(?:[^"\\$`]|\\[^\n]|{_STATUS}|\$(?=["|)/]|\\\|))*+)"
    """,
    re.VERBOSE | re.DOTALL,
)
_UNSAFE = {
    "a substitution": re.compile(r"""[$`]|"(?:[^"\\]|\\.)*?[$`]""", re.DOTALL),
    "a here-document that is not plain text": re.compile("<<"),
    "a redirection": re.compile("&?[<>]"),
    "a background job": re.compile("&"),
    "an unclosed quote": re.compile(r"""'|"(?:[^"\\]|\\.)*+\\?\Z""", re.DOTALL),
    "a backslash": re.compile(r'[\\"]'),
    "a comment": re.compile("#"),
}
_PAIRED_PARENTHESES = re.compile(r"""(?<!\\)\((?:[^()'"`\\\n]|\([^()'"`\\\n]*+\))*+\)""")
# Codex wraps its commands in a shell like this.
_WRAPPER = re.compile(r"(?:/bin/|/usr/bin/)?(?:ba|da|z)?sh -l?c")

_BASH = tree_sitter.Language(tree_sitter_bash.language())
_SAFE_NODES = frozenset(
    {"program", "list", "pipeline", "command", "command_name", "comment"}
    | {"word", "number", "string", "string_content", "raw_string", "concatenation"}
    | {"simple_expansion", "special_variable_name"}
    | {"redirected_statement", "file_redirect", "file_descriptor"}
    | {"heredoc_redirect", "heredoc_start", "heredoc_body", "heredoc_end"}
)


class Unsafe(Exception):
    """Syntax that rules must not allow. The message completes the sentence "the command has …"."""


class Word(Struct, frozen=True):
    source: str
    # `source` without its quotes.
    text: str
    # The word has a glob or `$?`, so the program will get something other than `text`.
    varies: bool = False
    # How many `"$(cat <<'EOF' …)"` here-documents the word has, as agents write commit messages.
    messages: int = 0


class Part(Struct):
    """One simple command, without its redirections."""

    words: list[Word]
    # Its input comes from a pipe or a here-document.
    fed: bool = False

    @property
    def texts(self) -> list[str]:
        return [word.text for word in self.words]

    @property
    def source(self) -> str:
        return " ".join(word.source for word in self.words)

    @property
    def varies(self) -> bool:
        return any(word.varies for word in self.words)


class Chain(Struct):
    parts: list[Part]
    # The command was `bash -lc '…'` or similar, and `parts` are those of the inner script.
    wrapped: bool = False


def parse(command: str) -> Chain:
    """Split a command into its parts. Raises `Unsafe` unless all of its syntax is known to be safe."""
    parts = _parts_of(command)
    first, *others = parts
    if others or first.fed or first.varies or len(first.words) != 3:
        return Chain(parts)
    program, option, script = first.texts
    return Chain(_parts_of(script), True) if _WRAPPER.fullmatch(f"{program} {option}") else Chain(parts)


def _parts_of(command: str) -> list[Part]:
    if len(command) > shell.PLAIN_CHARS_MAX:
        raise Unsafe(f"more than {shell.PLAIN_CHARS_MAX:,} characters")
    if visible(command) != command:
        raise Unsafe("an invisible character")
    parts = _split(command)
    for part in parts:
        program = part.words[0]
        if "=" in program.text:
            raise Unsafe("a leading assignment")
        if program.varies or program.messages:
            raise Unsafe("a program whose name the shell works out")
    if any(word.messages for part in parts for word in part.words):
        _check_parentheses(command, parts)
    _check_grammar(command, parts)
    return parts


def _split(command: str) -> list[Part]:
    parts, redirected, word_count = [Part([])], False, 0
    for token in _tokens(command):
        part = parts[-1]
        if isinstance(token, Word):
            # To dash, `a &>/dev/null b` is two commands.
            if redirected:
                raise Unsafe("a word after a redirection")
            part.words.append(token)
            word_count += 1
        elif token.lastgroup in ("redirection", "document"):
            if not part.words:
                raise Unsafe("a redirection")
            if token.lastgroup == "document":
                _check_document(token)
                part.fed = True
            redirected = True
            word_count += 1
        elif token.lastgroup == "operator" and part.words:
            parts.append(Part([], fed=token[0] == "|"))
            redirected = False
        elif token.lastgroup == "operator" and token[0] != "\n":
            raise Unsafe("a syntax error")
        if word_count > WORDS_MAX:
            raise Unsafe(f"more than {WORDS_MAX} words")
    parts = [part for part in parts if part.words]
    if not 0 < len(parts) <= PARTS_MAX:
        raise Unsafe(f"more than {PARTS_MAX} parts" if parts else "no words")
    return parts


def _tokens(command: str) -> Iterator[Word | re.Match[str]]:
    place = 0
    while place < len(command):
        if between := _BETWEEN_WORDS.match(command, place):
            yield between
            place = between.end()
        else:
            yield (word := _word_at(command, place))
            place += len(word.source)


def _word_at(command: str, start: int) -> Word:
    texts, varies, messages, place = [], False, 0, start
    while piece := _WITHIN_WORD.match(command, place):
        text, place = piece[piece.lastgroup or 0], piece.end()
        match piece.lastgroup:
            case "varying":
                varies = True
            case "double":
                varies |= "$?" in re.sub(r"\\.", " ", text)
                text = re.sub(r'\\([$`"\\])', r"\1", text)
            case "message":
                _check_document(piece)
                text, messages = piece["body"].rstrip("\n"), messages + 1
        texts.append(text)
    source, text = command[start:place], "".join(texts)
    # Shells differ on whether the 12 in `12>/dev/null` is a word.
    if not source or (source.isdigit() and command.startswith(("<", ">"), place)):
        named = (what for what, pattern in _UNSAFE.items() if pattern.match(command, place))
        raise Unsafe(next(named, f"an unquoted {command[place]}"))
    if command.startswith("#", place):
        raise Unsafe("an unquoted #")
    # zsh turns `=ls` into that program's path.
    return Word(source, text, varies or bool(re.match(r"=[^= ]", text)), messages)


def _check_document(document: re.Match[str]) -> None:
    """Refuse a here-document whose end could differ between shells.

    Bash also ends one at a line such as `EOF)`, and some versions join lines at a backslash.
    """
    lines = document["body"].split("\n")
    if any(line.lstrip().startswith(document["end"]) or line.endswith("\\") for line in lines):
        raise Unsafe("a here-document whose end is in doubt")


def _check_parentheses(command: str, parts: list[Part]) -> None:
    """Refuse a stray `)`. Bash 3.2, which macOS has, ends `$(` there even within a here-document."""
    if _PAIRED_PARENTHESES.sub("", command).count(")") > _count_messages(parts):
        raise Unsafe("a stray parenthesis beside a here-document")


def _count_messages(parts: list[Part]) -> int:
    return sum(word.messages for part in parts for word in part.words)


def _check_grammar(command: str, parts: list[Part]) -> None:
    root = tree_sitter.Parser(_BASH).parse(command.encode()).root_node
    if root.has_error:
        raise Unsafe("a syntax error")
    programs, substitutions, nodes = [], 0, [root]
    while nodes:
        node = nodes.pop()
        if node.type == "command_substitution":
            substitutions += 1
            continue
        if node.type not in _SAFE_NODES:
            raise Unsafe(f"syntax that rules do not read ({node.type.replace('_', ' ')})")
        if node.type == "command_name":
            programs.append(node.text)
        nodes += reversed(node.named_children)
    expected = [part.words[0].source.encode() for part in parts]
    if programs != expected or substitutions != _count_messages(parts):
        raise Unsafe("syntax that can be read in two ways")
