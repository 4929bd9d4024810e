"""Masks API keys of well-known formats, and private keys.

An agent could disguise a command as a key, to hide it from the person who approves. So only letters, digits
and `_+-` are ever masked: never a space, slash, quote or other character that means something to a shell.
"""

import re

from relay.text import MASK

# Each key prefix, with a pattern for the characters that follow it.
FORMATS = {
    **dict.fromkeys(("sk-ant-", "sk-proj-", "sk-svcacct-", "sk-admin-", "sk-or-"), r"[\w-]{20,}"),
    **dict.fromkeys(("sk-", "gsk_", "xai-", "hf_", "npm_"), r"[A-Za-z0-9]{32,}"),
    **dict.fromkeys(("ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_"), r"\w{30,}"),
    **dict.fromkeys(("sk_live_", "sk_test_", "rk_live_", "rk_test_", "whsec_"), r"[A-Za-z0-9]{20,}"),
    **dict.fromkeys(("xoxa-", "xoxb-", "xoxp-", "xoxr-", "xoxs-", "xapp-"), r"[A-Za-z0-9-]{20,}"),
    **dict.fromkeys(("glpat-", "GOCSPX-", "pypi-AgE"), r"[\w-]{20,}"),
    **dict.fromkeys(("AKIA", "ASIA"), r"[A-Z0-9]{16}(?![A-Za-z0-9])"),
    **dict.fromkeys(("relay_publish_", "relay_view_", "relay_decide_"), r"[0-9a-f]{32,}"),
    "AIza": r"[\w-]{35,}",
}
# A run of base64 this long is unlikely to be the name of a program or a directory.
KEY_LINE_CHARS_MIN = 32

_PRIVATE = "PRIVATE KEY"
_AWS_NAMES = ("secret_access_key", "SECRET_ACCESS_KEY", "SecretAccessKey")
# A quick test: any text with a key in it contains one of these.
CLUES = (*FORMATS, *_AWS_NAMES, _PRIVATE, "eyJ")

# The patterns are compiled on first use, since most hooks see no key.

# A key begins a word, or follows an escape or a colour code that ends in a letter or a digit.
_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=\\u[0-9A-Fa-f]{4})|(?<=%[0-9A-Fa-f]{2})|(?<=[\d\[]m))"
_JWT_SIGNATURE = r"(?a)(?<![\w-])eyJ[\w-]{8,}+\.eyJ[\w-]{8,}+\.([\w-]{32,})"
_AWS_SECRET = rf"""(?:{"|".join(_AWS_NAMES)})[\\"' :=]{{1,12}}([A-Za-z0-9+/]{{40}})(?![A-Za-z0-9+/])"""
# What may separate the lines of a key: line breaks, escaped or not, quotes, indents and line numbers.
_GAP = r"(?:\\++[nrt]?|[^A-Za-z0-9+/]|[0-9+]++(?![A-Za-z0-9+/]))*+"
_HEADER = r"(?:Proc-Type: 4,ENCRYPTED|DEK-Info: [\w-]+,[0-9A-F]+|(?:Version|Comment): [^\n\\]*+)"
_KEY_LINE = rf"{_GAP}([A-Za-z0-9+/]{{{KEY_LINE_CHARS_MIN},}}+)"
_LAST_KEY_LINE = rf"{_GAP}([A-Za-z0-9+/]++)(?={_GAP}END )"
_BEGIN = rf"-----BEGIN [A-Z0-9 ]{{0,20}}{_PRIVATE}(?: BLOCK)?-----(?:{_GAP}{_HEADER})*+"
_WORD = r"[A-Z0-9]+|[A-Z]?[a-z0-9]*+(?:[A-Z][a-z0-9]{3,}+)*+"


def mask_keys(text: str) -> str:
    # Mask private keys first. A line of one may look like an API key, and a mask there would end the private
    # key early and leave the rest visible.
    if _PRIVATE in text:
        text = _mask_private_keys(text)
    for prefix, rest in FORMATS.items():
        if prefix in text:
            text = re.sub(f"(?a){_START}{prefix}{rest}", MASK, text)
    if "eyJ" in text:
        text = re.sub(_JWT_SIGNATURE, lambda found: _with_group(found, MASK), text)
    if any(name in text for name in _AWS_NAMES):
        text = re.sub(_AWS_SECRET, lambda found: _with_group(found, _mask_base64(found[1])), text)
    return text


def mask_keys_in_lines(lines: list[str]) -> list[str]:
    """Masks a private key that is given as a list of its lines, as in a patch."""
    text = "\0".join(lines)
    if _PRIVATE not in text or text.count("\0") >= len(lines):
        return lines
    return _mask_private_keys(text).split("\0")


def _mask_private_keys(text: str) -> str:
    """Mask each private key up to the first text that is not base64, with or without an END line."""
    begin, key_line, last_line = map(re.compile, (_BEGIN, _KEY_LINE, _LAST_KEY_LINE))
    pieces, done = [], 0
    while found := begin.search(text, done):
        pieces.append(text[done : found.end()])
        done = found.end()
        while line := key_line.match(text, done) or (done > found.end() and last_line.match(text, done)):
            pieces.append(_with_group(line, _mask_base64(line[1])))
            done = line.end()
    return "".join(pieces) + text[done:]


def _mask_base64(line: str) -> str:
    """Mask a line of base64, but keep slashes and words, since `/usr/bin/reboot` is base64 too."""

    def hide(piece: re.Match[str]) -> str:
        return piece[0] if len(piece[0]) < KEY_LINE_CHARS_MIN and re.fullmatch(_WORD, piece[0]) else MASK

    return re.sub(r"[A-Za-z0-9][A-Za-z0-9+]*", hide, line)


def _with_group(found: re.Match[str], replacement: str) -> str:
    """Return the matched text with group 1, which must end the match, replaced."""
    return found.string[found.start() : found.start(1)] + replacement
