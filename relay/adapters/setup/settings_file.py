"""One of an agent's JSON files, edited without disturbing its layout."""

import codecs
import json
import os
import re
import stat
from pathlib import Path
from typing import Any

from relay.adapters.setup.json_text import JsonText
from relay.client.errors import RelayError
from relay.client.files import replace_file

_TRAILING_COMMA = re.compile(r",\s*[\]}]")


class SettingsFile:
    def __init__(self, path: Path, *, comments: bool = False, trailing_commas: bool = False) -> None:
        """A missing file reads as empty. Raises `RelayError` for a file that the agent could not read."""
        self.path = path
        self._saved = data = read(path)
        self._mark = codecs.BOM_UTF8 if data.startswith(codecs.BOM_UTF8) else b""
        try:
            self.json = JsonText(data.decode("utf-8-sig"), comments=comments, trailing_commas=trailing_commas)
        except UnicodeDecodeError:
            raise self.broken("it is not UTF-8") from None
        except json.JSONDecodeError as error:
            raise self.broken(_explain(error)) from None
        except (RecursionError, ValueError):
            raise self.broken("it is not JSON") from None
        if not isinstance(self.json.value, dict):
            raise self.broken("it does not hold a JSON object")
        self._text = self.json.text

    def broken(self, cause: str) -> RelayError:
        return RelayError(f"cannot use {self.path}: {cause}. It was left as it is: mend it, and try again")

    def get(self, *keys: str) -> Any:
        """Follow a path of keys, and return None if any is missing."""
        value = self.json.value
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        return value

    @property
    def changed(self) -> bool:
        return self.json.text != self._text

    def save(self) -> None:
        if read(self.path) != self._saved:
            raise RelayError(f"another program has just changed {self.path}: try again")
        write(self.path, self._mark + self.json.text.encode(errors="backslashreplace"))


def read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return b""
    except OSError as error:
        raise RelayError(f"cannot read {path}: {error.strerror}") from None


def write(path: Path, data: bytes) -> None:
    mode = stat.S_IMODE(path.stat().st_mode) if path.exists() else 0o600
    if not mode & stat.S_IWUSR:
        raise RelayError(f"{path} is read-only: make it writable, and try again")
    replace_file(path, data, mode=mode)


def remove(path: Path) -> bool:
    """Remove a file, and return whether it existed."""
    try:
        os.unlink(path)
    except FileNotFoundError:
        return False
    except OSError as error:
        raise RelayError(f"cannot remove {path}: {error.strerror}") from None
    return True


def _explain(error: json.JSONDecodeError) -> str:
    rest = error.doc[error.pos :]
    if "\0" in error.doc:
        return "it is not UTF-8"
    if rest.startswith(("//", "/*")):
        return f"line {error.lineno} has a comment, which this agent does not allow"
    # Python blames the bracket up to version 3.12, and the comma after that.
    comma = _TRAILING_COMMA.match(error.doc, error.doc.rfind(",", 0, error.pos + 1))
    if comma and comma.end() > error.pos:
        line = error.doc.count("\n", 0, comma.end()) + 1
        return f"line {line} closes a bracket just after a comma"
    return f"it is not JSON at line {error.lineno}, column {error.colno} ({error.msg})"
