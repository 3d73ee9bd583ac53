"""Schedules are functions of how far a run has come, and store nothing."""

from typing import NamedTuple


class Progress(NamedTuple):
    step: int
    total: int

    @property
    def fraction(self) -> float:
        return min(self.step / self.total, 1.0)

    @property
    def is_last(self) -> bool:
        return self.step + 1 == self.total

    def stretch(self, parts: int, min_steps: int) -> int:
        """Return the number of steps in each of `parts` equal stretches of the run."""
        return max(self.total // parts, min_steps)

    def ends_one_of(self, parts: int, min_steps: int) -> bool:
        return (self.step + 1) % self.stretch(parts, min_steps) == 0
