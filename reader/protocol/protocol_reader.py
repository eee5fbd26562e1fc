"""The base class of reader protocols, and the calls through which they send commands."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from ...base.errors import InputError
from ...estimators.churn.scans import MAX_OBSERVED_SLOTS
from ...phy.replies import extract_epcs
from ...phy.timing import Link
from ..inventory import DEFAULT_BUDGET_S, Search
from ..reply import Reply
from ..results import Inventory
from ..state import SlotOutcome
from .replies import FrameReplies
from .session import ProtocolSession


class ProtocolReader:
    """The reader that `ReaderProtocol.run` receives.

    Commands are named as for `Reader.send`, and may be custom tag commands. Every call that
    transmits raises `TimeLimitReached` if its command could overrun the time limit.

    Attributes:
        random: A generator that depends only on the scenario's seed and the reader.
        report: JSON values by name, which become the `protocol` entry of the round's report.
            It is empty at the start of each call of `run`.
    """

    def __init__(
        self, session: ProtocolSession, random: np.random.Generator, report: dict[str, Any]
    ) -> None:
        self._session, self.random, self.report = session, random, report

    @property
    def search(self) -> Search:
        """The inventory's settings. `expected` is an estimate of the unread tags, or None."""
        return self._session.search

    @property
    def link(self) -> Link:
        """The link's rates and coding."""
        return self._session.transceiver.link

    @property
    def now_us(self) -> float:
        """The simulated start time of the next command, in microseconds."""
        return self._session.transceiver.now_us

    @property
    def remaining_us(self) -> float:
        """The air time until the current time limit, in microseconds."""
        return max(self._session.deadline_ns - self._session.transceiver.now_ns, 0) / 1e3

    @property
    def is_on_site(self) -> bool:
        """True if the reader has dwells and rounds of a fixed duration."""
        return self._session.schedule is not None

    @property
    def antenna_count(self) -> int:
        """The number of the reader's antennas, which is 1 except on a site."""
        schedule = self._session.schedule
        return len(schedule.scheduler.antennas) if schedule else 1

    @property
    def antenna_index(self) -> int:
        """The zero-based index of the antenna that is transmitting."""
        schedule = self._session.schedule
        return max(schedule.scheduler.antenna_index, 0) if schedule else 0

    @property
    def carrier_drop_count(self) -> int:
        """The number of carrier drops so far. Each resets the S0 flags and all custom state."""
        return self._session.transceiver.carrier_drop_count

    @property
    def read_count(self) -> int:
        """The number of reads in this call of `run`."""
        return sum(map(len, self._session.collect_records()))

    @property
    def epcs(self) -> list[str]:
        """The EPC of every read in this call of `run`, in hex and in time order."""
        batches: list[NDArray[Any]] = self._session.collect_records()
        return [epc for batch in batches for epc in extract_epcs(batch["bits"], batch["length"])]

    def select_tags(self, reset: bool = True) -> dict[str, int]:
        """Send the Selects of `search`: its flag reset, if one is due, and its filters.

        Args:
            reset: False omits the flag reset.

        Returns:
            The fields `sel`, `session` and `target` of a Query for the tags to be read.
        """
        return self._session.select_tags(reset and self.search.reset)

    def send(self, name: str, /, **fields: Any) -> Reply | None:
        """Send one command. Query, QueryRep, QueryAdjust and Scan count as a slot.

        The reply to an ACK counts as a read if it is a valid EPC. Otherwise a NAK follows, and
        the result is None.

        Args:
            name: The command's name.
            **fields: Its fields. `dr`, `m` and `trext` default to the link's.

        Returns:
            The reply, or None if no tag replied.
        """
        return self._session.send_command(name, fields)

    def read_slot(self, name: str, /, **fields: Any) -> SlotOutcome:
        """Open one slot, and acknowledge its tag if it has exactly one RN16.

        Args:
            name: The command that opens the slot.
            **fields: Its fields.

        Returns:
            The outcome, which is SINGLE only if an EPC was read.
        """
        return self._session.read_slot(name, fields)

    def read_frame(self, name: str, slot_count: int, /, **fields: Any) -> FrameReplies:
        """Run a frame in compiled code, and acknowledge every slot with exactly one RN16.

        Args:
            name: The command that opens the first slot. A QueryRep opens each later one.
            slot_count: Number of slots.
            **fields: The command's fields.

        Returns:
            The replies and reads.
        """
        return self._session.run_frame(name, _validate_slot_count(slot_count), fields, True)

    def observe_frame(self, name: str, slot_count: int, /, **fields: Any) -> FrameReplies:
        """Run a frame in compiled code, without acknowledging any tag.

        Args:
            name: As for `read_frame`.
            slot_count: As for `read_frame`.
            **fields: The command's fields.

        Returns:
            The replies.
        """
        return self._session.run_frame(name, _validate_slot_count(slot_count), fields, False)

    def identify(self, **options: Any) -> Inventory:
        """Run the built-in inventory. Its slots and reads count as the protocol's.

        Args:
            **options: The fields of `Search` that differ from `search`.

        Returns:
            The result, which is incomplete if the time limit ended it.
        """
        # `search.budget_s` describes only the first dwell; the session applies the current limit.
        options.setdefault("budget_s", DEFAULT_BUDGET_S)
        return self._session.run_inventory(replace(self.search, **options))

    def reserve_dwell(
        self, slot_count: int = 1, command_length: int = 0, antenna_index: int | None = None
    ) -> int:
        """On a site, hop or switch antennas unless a frame fits in the current dwell.

        Args:
            slot_count: Number of slots of the frame, in which no tag is acknowledged.
            command_length: Bits of the command that opens it, if that is longer than a Query.
            antenna_index: The zero-based index of the antenna. Defaults to the current one.

        Returns:
            How many of the slots are certain to fit: all, unless a whole dwell is too short.

        Raises:
            TimeLimitReached: If the frame does not fit in the rest of the round.
        """
        antenna_index = self.antenna_index if antenna_index is None else antenna_index
        if antenna_index not in range(self.antenna_count):
            raise InputError(
                f"antenna_index is {antenna_index!r}, but must be 0 to {self.antenna_count - 1}."
            )
        return self._session.reserve_dwell(
            _validate_slot_count(slot_count), command_length, antenna_index
        )


class ReaderProtocol(ABC):
    """The base class of reader protocols. Register the class, not an instance.

    Each reader of a run creates one instance, with the protocol's options as keyword arguments.
    State that lasts across rounds belongs in that instance.

    Attributes:
        is_continuous: On a site, True calls `run` for every dwell, repeatedly until the round
            ends. False calls it once per round, and it must call `ProtocolReader.reserve_dwell`.
        identifies_tags: False if it does not try to read every tag, so that results do not list
            the unread ones as missed.
        uses_sl: True if it overwrites the SL flag, so that filters on SL are rejected.
    """

    is_continuous: ClassVar[bool] = True
    identifies_tags: ClassVar[bool] = True
    uses_sl: ClassVar[bool] = False

    @abstractmethod
    def run(self, reader: ProtocolReader) -> None:
        """Send commands until the protocol is complete.

        Args:
            reader: The reader, which is valid only during this call.
        """


def _validate_slot_count(slot_count: object) -> int:
    if not (isinstance(slot_count, int | np.integer) and 0 < slot_count <= MAX_OBSERVED_SLOTS):
        raise InputError(
            f"slot_count is {slot_count!r}, but must be an integer from 1 to "
            f"{MAX_OBSERVED_SLOTS:,}."
        )
    return int(slot_count)
