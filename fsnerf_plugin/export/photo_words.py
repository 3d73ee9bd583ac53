"""What to call a capture's pictures: photos by their names, and a video's frames by their times."""

import re
from collections.abc import Sequence

# As `fsnerf prepare` names a frame. Those of several clips start with the clip's name.
_FRAME = re.compile(r"(?:(.*)-)?(\d{2,})m(\d\d)s(\d)\d\d\.jpg", re.DOTALL)


def noun_for(names: Sequence[str]) -> str:
    return "frame" if all(map(_FRAME.fullmatch, names)) else "photo"


def label_of(name: str) -> str:
    if not (match := _FRAME.fullmatch(name)):
        return name
    clip, minutes, seconds, tenths = match.groups()
    return f"{f'{clip} at ' if clip else ''}{int(minutes)}:{seconds}.{tenths}"
