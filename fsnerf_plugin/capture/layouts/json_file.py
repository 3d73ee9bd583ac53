"""JSON as people leave it after editing by hand."""

import json
import re
from pathlib import Path

from fsnerf_plugin.capture.layouts.text import read_text, reading
from fsnerf_plugin.capture.limits import MAX_JSON_BYTES
from fsnerf_plugin.errors import FsnerfError

# Strings are matched so that what is inside them is left alone. One that never ends matches too, or each of its
# quotes would start another scan.
_STRING = r'"[^"\\\n]*(?:\\.[^"\\\n]*)*"?'
_COMMENT = re.compile(_STRING + r"|//.*|/\*[\s\S]*?(?:\*/|\Z)|\x1a")
_TRAILING_COMMA = re.compile(_STRING + r"|,(?=\s*[]}])")

# A backslash that starts no escape is from a pasted Windows path. `Finder` deals with those that do.
_BACKSLASH = re.compile(r'(\\[\\"/bfnrt]|\\u[0-9a-fA-F]{4})|\\')


def read_json(path: Path) -> object:
    """Parse the file, dropping keys whose value is null."""
    with reading(path):
        if path.stat().st_size > MAX_JSON_BYTES:
            raise FsnerfError(f"{path} is over the limit of {MAX_JSON_BYTES // 10**6} MB. List fewer photos in it.")
    text = read_text(path)

    def without_nulls(pairs: list[tuple[str, object]]) -> dict[str, object]:
        entry: dict[str, object] = {}
        for key, value in pairs:
            if value is not None and entry.setdefault(key, value) is not value and entry[key] != value:
                raise FsnerfError(f'{path} gives "{key}" two different values in one place. Remove one of them.')
        return entry

    try:
        return json.loads(_plain(text), object_pairs_hook=without_nulls)
    except json.JSONDecodeError as error:
        raise FsnerfError(
            f"{path} is not valid JSON at line {error.lineno}, column {error.colno}: {error.msg}. "
            "Correct it there, or export it again."
        ) from None
    except (RecursionError, ValueError):
        raise FsnerfError(f"{path} is not a pose file: its JSON is too deep or too long. Export it again.") from None


def _plain(text: str) -> str:
    """Mend comments (instant-ngp allows them), trailing commas and lone backslashes, keeping lines and columns."""

    def blank(match: re.Match[str]) -> str:
        return match[0] if match[0].startswith('"') else re.sub(".", " ", match[0])

    text = _BACKSLASH.sub(lambda match: match[1] or "/", _COMMENT.sub(blank, text))
    return _TRAILING_COMMA.sub(blank, text)
