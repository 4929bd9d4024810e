"""Finds the files that a call names, and matches them against a rule's `path`.

The relay never sees the agent's disk, so it compares only text, and cannot notice a symbolic link.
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
# Paths that a tool may expand or strip, or that are not POSIX paths at all.
_UNCLEAR = re.compile(r"""\A[\s~$%@"']|\A\w+:|\s\Z|[\\\n\t]|(?:\A|/)\.\.(?:/|\Z)""")


class Path(Struct, frozen=True):
    # Absolute, or relative where the agent's directory is unknown.
    text: str
    # The path relative to the agent's directory, if it is inside that.
    inner: str | None = None
    # False where the text may not say which file is meant, as with `..` or `~`.
    clear: bool = True


UNKNOWN = Path("", clear=False)


def is_patch(value: object) -> bool:
    """Whether this is a patch for `apply_patch`, a tool of Codex, Copilot and OpenCode."""
    return isinstance(value, str) and bool(_PATCH_START.match(value))


def named_in(fields: list[tuple[str, object]], directory: str) -> list[Path]:
    """Return the paths in a call's fields, resolved against any `cwd` field and then `directory`.

    `directory` is the agent's working directory, as its harness reports it.
    """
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
    """Whether a deny or ask pattern matches the path, or a directory that contains it.

    Case is ignored, and a pattern without a leading slash matches at any depth.
    """
    text = _folded(path.text)
    for pattern in map(_folded, patterns):
        pattern = re.sub(r"\A(?:~/|\$home/|\.\./)+", "", pattern.rstrip("/") or "/*")
        for spelling in _spellings(pattern):
            whole = spelling if spelling.startswith(("/", "*")) else f"*/{spelling}"
            # Try a trailing slash too, so that `.git/*` matches the directory itself.
            if any(fits((whole, f"{whole}/*"), f"/{text.lstrip('/')}{end}") for end in ("", "/")):
                return True
    return False


def may_hide(patterns: list[str], path: Path) -> bool:
    """Whether the path could match one of the patterns although its text does not."""
    # A path that stayed relative cannot be compared with a pattern that starts at `/` or `~`.
    needs_start = any(pattern.startswith(("/", "~")) for pattern in patterns)
    return not path.clear or (needs_start and not path.text.startswith("/"))


def _texts(fields: list[tuple[str, object]]) -> Iterator[str | None]:
    """Yield each path in the fields, and None for any that cannot be determined."""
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
    # If the directory is `/`, this is `//`, so no path counts as inside: the root is not a project.
    within = _normal(directory) + "/"
    return Path(whole, whole.removeprefix(within) if whole.startswith(within) else None, clear)


def _normal(text: str) -> str:
    return posixpath.normpath(re.sub(r"\A/+", "/", text))


def _spellings(pattern: str) -> list[str]:
    """Expand a pattern: `src/` means `src/*`, and `src/**/a` also matches `src/a`."""
    pattern = _normal(pattern + "*" * pattern.endswith("/"))
    return [pattern, pattern.replace("/**/", "/")]


def _folded(text: str) -> str:
    """Normalise a path for comparison, since macOS and Windows treat `.ENV` as `.env`."""
    return unicodedata.normalize("NFC", text.strip().replace("\\", "/")).casefold()
