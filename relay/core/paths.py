"""The files that a call names, and whether a rule's `path` holds for them.

The relay never sees the agent's disk, so this is all about text, and a symbolic link goes unnoticed.
"""

import posixpath
import re
import unicodedata
from collections.abc import Iterator
from itertools import islice

from msgspec import Struct

from relay.core.matching import fits
from relay.dialects.facts import PATH_CHARS_MAX
from relay.text import visible

PATHS_MAX = 100

_PATH_FIELD = re.compile(
    r"(?:^|[_-]|(?=[A-Z]))(?i:(?:file_?)?paths?|files?|file_?names?|dir|directory|folder)$"
    r"|^(?:source|src|from|destination|dest|dst|target|to)$"
)
_PATCH_START = re.compile(r"\s*\*\*\* Begin Patch")
_PATCHED = re.compile(r"\*\*\* (?:\w+ File|Move to):(.*)")
# A tool may expand or strip these, or they are not POSIX paths at all.
_UNCLEAR = re.compile(r"""\A[\s~$%@"']|\A\w+:|\s\Z|[\\\n\t]|(?:\A|/)\.\.(?:/|\Z)""")


class Path(Struct, frozen=True):
    # Absolute, or relative where the agent's directory is unknown.
    text: str
    # The same from the agent's directory, if it lies within.
    inner: str | None = None
    # False where the text may not say which file is meant, as with `..` or `~`.
    clear: bool = True


UNKNOWN = Path("", clear=False)


def is_patch(value: object) -> bool:
    """In the format of `apply_patch`, which Codex, Copilot and OpenCode have."""
    return isinstance(value, str) and bool(_PATCH_START.match(value))


def named_in(fields: list[tuple[str, object]], directory: str) -> list[Path]:
    """`directory` is where the harness says that the agent works. A field such as `cwd` starts from there."""
    texts = list(islice(_texts(fields), PATHS_MAX + 1))
    starts = [value for name, value in fields if name in ("cwd", "workdir") and isinstance(value, str)]
    paths = [_resolve(text, start, directory) for text in texts[:PATHS_MAX] for start in starts[:1] or [""]]
    return [*paths, UNKNOWN] if len(texts) > PATHS_MAX or (paths and len(set(starts)) > 1) else paths


def check_pattern(pattern: str, allows: bool) -> None:
    if allows and _UNCLEAR.search(pattern):
        raise ValueError(
            f"the path {pattern!r} would allow nothing: write it from / or from the agent's directory, "
            "with no ~, .., variable or backslash"
        )


def allows(patterns: list[str], path: Path) -> bool:
    def holds(pattern: str) -> bool:
        text = path.text if pattern.startswith(("/", "*")) else path.inner
        return text is not None and fits(_spellings(pattern), text)

    return path.clear and any(map(holds, patterns))


def stops(patterns: list[str], path: Path) -> bool:
    """In any case of letters, at any depth unless the pattern starts with a slash, and with all beneath."""
    text = _folded(path.text)
    for pattern in map(_folded, patterns):
        pattern = re.sub(r"\A(?:~/|\$home/|\.\./)+", "", pattern.rstrip("/") or "/*")
        for spelling in _spellings(pattern):
            whole = spelling if spelling.startswith(("/", "*")) else f"*/{spelling}"
            # The last slash lets `.git/*` find the directory itself.
            if any(fits((whole, f"{whole}/*"), f"/{text.lstrip('/')}{end}") for end in ("", "/")):
                return True
    return False


def may_hide(patterns: list[str], path: Path) -> bool:
    """Whether the path could be one of these without looking like it."""
    # Only the name of a file is sure to show in a path whose start is unknown.
    needs_start = any(pattern.startswith(("/", "~")) for pattern in patterns)
    return not path.clear or (needs_start and not path.text.startswith("/"))


def _texts(fields: list[tuple[str, object]]) -> Iterator[str | None]:
    """None stands for files that cannot be told."""
    for name, value in fields:
        if isinstance(value, str) and is_patch(value):
            yield from (found[1].strip() for found in _PATCHED.finditer(value))
        elif name in ("patch", "diff", "patchText") and value:
            yield None
        elif name == "changes" and isinstance(value, dict):
            yield from value
        elif name in ("pattern", "glob") and re.search(r"(?:\A|[{,])[/~]|\.\./", str(value)):
            yield None
        elif _PATH_FIELD.search(name) and value and not isinstance(value, dict | list | bool):
            yield value if isinstance(value, str) else None


def _resolve(text: str | None, start: str, directory: str) -> Path:
    if not text or max(map(len, (text, start, directory))) > PATH_CHARS_MAX:
        return UNKNOWN
    given = (text,) if text.startswith("/") else (directory, start, text)
    clear = not any(_UNCLEAR.search(piece) or visible(piece) != piece for piece in given)
    whole = _normal(posixpath.join(*given).replace("\\", "/"))
    if not whole.startswith("/"):
        return Path(whole, whole, clear)
    # The root is nobody's project.
    within = _normal(directory) + "/"
    return Path(whole, whole.removeprefix(within) if whole.startswith(within) else None, clear)


def _normal(text: str) -> str:
    return posixpath.normpath(re.sub(r"\A/+", "/", text))


def _spellings(pattern: str) -> list[str]:
    """`src/` is all within, and `src/**/a` is also `src/a`."""
    pattern = _normal(pattern + "*" * pattern.endswith("/"))
    return [pattern, pattern.replace("/**/", "/")]


def _folded(text: str) -> str:
    """macOS and Windows take `.ENV` for `.env`."""
    return unicodedata.normalize("NFC", text.strip().replace("\\", "/")).casefold()
