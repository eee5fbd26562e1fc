"""The tables of a scenario that only `gen2emu serve` acts on (docs/llrp.md)."""

import heapq
from collections.abc import Iterator, Sequence
from itertools import count
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import Field, model_validator

from ...base.errors import InputError
from .types import CaseInsensitive, NonNegativeFloat, NonNegativeInt, Section

GPI_PORT_COUNT = 4
MAX_GPI_EVENTS = 100_000

_Interval = Annotated[NonNegativeFloat, Field(ge=0.001, le=1e9)]


class ServeSection(Section):
    """The [serve] table."""

    round_s: _Interval = 10


class GpiEdge(NamedTuple):
    time_ns: int
    port: int
    is_high: bool


class GpiEvent(Section):
    """A [[gpi]] table: `port` changes to `level` at `at_s` for `for_s`, repeated `every_s`."""

    port: Annotated[NonNegativeInt, Field(ge=1, le=GPI_PORT_COUNT)] = 1
    at_s: Annotated[NonNegativeFloat, Field(le=1e9)]
    level: Annotated[Literal["high", "low"], CaseInsensitive] = "high"
    for_s: _Interval | None = None
    every_s: _Interval | None = None

    @model_validator(mode="after")
    def _validate_pulse_length(self) -> Self:
        if self.every_s is not None and (self.for_s or 0) >= self.every_s:
            raise InputError("the input would never change back. Make for_s less than every_s.")
        return self

    def iter_edges(self, period_s: float | None) -> Iterator[GpiEdge]:
        """Yield this event's edges. Without `every_s`, it repeats every `period_s`, if given."""
        every_s = self.every_s or (period_s if (self.for_s or 0) < (period_s or 0) else None)
        first_ns, is_high = round(self.at_s * 1e9), self.level == "high"
        for start_ns in count(first_ns, round(every_s * 1e9)) if every_s else [first_ns]:
            yield GpiEdge(start_ns, self.port, is_high)
            if self.for_s:
                yield GpiEdge(start_ns + round(self.for_s * 1e9), self.port, not is_high)


GpiEvents = Annotated[Sequence[GpiEvent], Field(max_length=MAX_GPI_EVENTS)]


def iter_gpi_edges(events: Sequence[GpiEvent], period_s: float | None = None) -> Iterator[GpiEdge]:
    """Yield the edges of `events` in time order, with simultaneous edges in file order.

    An event without `every_s` repeats every `period_s`, the duration of a served site.
    """
    return heapq.merge(
        *(event.iter_edges(period_s) for event in events), key=lambda edge: edge.time_ns
    )
