"""Figures, their targets, and the Markdown tables of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Protocol


class Line(Protocol):
    """A row of any table."""

    @property
    def headings(self) -> tuple[str, ...]: ...

    def cells(self) -> tuple[str, ...]: ...


@dataclass(frozen=True)
class Row:
    """One figure of Treadle's, with at most one target. `share` is of the peer's figure."""

    headings = ("Measure", "Treadle", "Peer", "Ratio", "Target", "Met")

    measure: str
    unit: str
    ours: float
    peer: tuple[str, float] | None = None
    share: Fraction | None = None
    under: float | None = None
    at_least: float | None = None

    def cells(self) -> tuple[str, ...]:
        peer = ratio = ""
        if self.peer:
            name, theirs = self.peer
            peer, ratio = f"{name}: {self._amount(theirs)}", _ratio(self.ours / theirs)
        target, met = self._verdict()
        answer = {True: "yes", False: "**no**", None: ""}[met]
        return self.measure, self._amount(self.ours), peer, ratio, target, answer

    def _verdict(self) -> tuple[str, bool | None]:
        if self.peer and self.share:
            return f"at most {self.share}", self.ours <= self.share * self.peer[1]
        if self.under:
            return f"under {self._amount(self.under)}", self.ours < self.under
        if self.at_least:
            return f"at least {self._amount(self.at_least)}", self.ours >= self.at_least
        return "", None

    def _amount(self, value: float) -> str:
        number = f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
        return f"{number} {self.unit}".rstrip()


def _ratio(ratio: float) -> str:
    return f"1/{1 / ratio:.1f}" if 0 < ratio <= 0.5 else f"{ratio:.2f}"


def markdown(rows: Sequence[Line]) -> str:
    """A table of rows that share their headings, in the form of docs/performance.md."""
    headings = rows[0].headings
    lines = [headings, ["---"] * len(headings), *(row.cells() for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
