"""Keeps the sender's folders, which often hold their name, out of a file that is meant for sending."""

import re
from collections.abc import Iterable
from pathlib import Path

# A folder's name may hold spaces, but neither the end of a file's name or of a clause, nor the start of another path.
_NAME = r"(?:(?!\.\w{2,4}\b[ ,:)]|[.,:;] )[^/\\])*(?<![ ('\"])"
_FOLDERS = re.compile(rf"(?<![^ ('\"])(?:[A-Za-z]:|~|\.\.)?(?:[/\\]{_NAME})*[/\\]")


def without_folders(text: str, known: Iterable[Path]) -> str:
    """Cut each path in the text down to its last name. The `known` ones may be relative, and have any names."""
    text = re.sub(rf"{re.escape(str(Path.home()))}(?![\w/\\-])", "the home folder", text) if Path.home().name else text
    names = {name for path in known for name in (*path.absolute().parts[1:], *path.resolve().parts[1:])}
    for name in sorted(names, key=len, reverse=True):
        text = re.sub(rf"(?<![^ ('\"/\\]){re.escape(name)}[/\\]", "/", text)
    return _FOLDERS.sub("", text)
