"""Save frames as a value change dump (VCD), for GTKWave, Surfer or an HDL test bench."""

import heapq
from collections.abc import Iterable, Iterator
from itertools import count
from os import PathLike
from pathlib import Path
from typing import TypeAlias

from ...base.errors import InputError
from ...base.files import check_output_of_iterable
from .listing import ListedFrame
from .waveform import compute_level_changes

# The signals of each reader: VCD type and idle value.
_SIGNALS = {
    "carrier": ("wire", 1),
    "command": ("wire", 0),
    "envelope": ("wire", 1),
    "reply": ("wire", 0),
    "backscatter": ("wire", 0),
    "violation": ("wire", 0),
    "command_name": ("string", ""),
    "reply_name": ("string", ""),
}
# A frame starts at most this long before a frame listed earlier: the longest command, or T5.
_REORDER_WINDOW_US = 250_000

# Time in µs, signal name and value.
_SignalChange: TypeAlias = tuple[float, str, int | str]
# Time in µs, a sequence number that keeps the sort stable, reader index, signal name and value.
_QueuedChange: TypeAlias = tuple[float, int, int, str, int | str]


def save_vcd(
    frames: Iterable[ListedFrame],
    path: str | PathLike[str],
    *,
    readers: Iterable[int] = (0,),
    overwrite: bool = False,
) -> None:
    """Stream frames to a VCD file with a timescale of 1 ns.

    Times are those of the input, shifted to start at 0 if the first is negative.

    Args:
        frames: Frames from `list_frames`.
        path: The file to write.
        readers: Indices of the readers to include, each as one scope.
        overwrite: Replace an existing file.

    Raises:
        InputError: `path` exists and `overwrite` is false, or a frame is too far out of time order.
    """
    from vcd import VCDWriter

    frames = check_output_of_iterable(frames, Path(path), overwrite)
    with (
        Path(path).open("w", encoding="ascii") as file,
        VCDWriter(file, timescale="1 ns", date="", version="gen2emu") as writer,
    ):
        variables = {
            (reader, name): writer.register_var(
                f"reader{reader}", name, vcd_type, size=1, init=idle_value
            )
            for reader in readers
            for name, (vcd_type, idle_value) in _SIGNALS.items()
        }
        offset_ns = None
        for time_us, _, reader, name, value in _iter_sorted_changes(frames):
            time_ns = round(time_us * 1e3)
            if offset_ns is None:
                offset_ns = max(-time_ns, 0)  # VCD cannot express times before a trigger at 0
            if (reader, name) in variables:
                writer.change(variables[reader, name], time_ns + offset_ns, value)


def _iter_sorted_changes(frames: Iterable[ListedFrame]) -> Iterator[_QueuedChange]:
    """Yield the signal changes of `frames` in time order, buffering only the reorder window."""
    heap: list[_QueuedChange] = []
    sequence_numbers, last_yielded_us = count(), float("-inf")
    for frame in frames:
        if frame.start_us < last_yielded_us:
            raise InputError(f"frame {frame.frame} is out of time order, which VCD cannot express.")
        for time_us, name, value in _compute_signal_changes(frame):
            heapq.heappush(heap, (time_us, next(sequence_numbers), frame.reader, name, value))
        while frame.event == "command" and heap[0][0] < frame.start_us - _REORDER_WINDOW_US:
            last_yielded_us = heap[0][0]
            yield heapq.heappop(heap)
    yield from sorted(heap)


def _compute_signal_changes(frame: ListedFrame) -> list[_SignalChange]:
    start_us, end_us = frame.start_us, max(frame.end_us, frame.start_us + 1)
    changes: list[_SignalChange] = []
    if frame.broken:
        changes += [(start_us, "violation", 1), (end_us, "violation", 0)]
    if frame.event not in ("command", "reply"):
        carrier_level = int(frame.event == "carrier_on")
        changes += [(start_us, "carrier", carrier_level), (start_us, "envelope", carrier_level)]
        return changes
    signal_name = "envelope" if frame.event == "command" else "backscatter"
    idle_level = _SIGNALS[signal_name][1]
    level_changes = compute_level_changes(frame) or [(start_us, "x"), (end_us, idle_level)]
    return [
        *changes,
        (start_us, frame.event, 1),
        (start_us, f"{frame.event}_name", frame.summary.replace(" ", ",")),
        *((time_us, signal_name, level) for time_us, level in level_changes),
        (end_us, frame.event, 0),
        (end_us, f"{frame.event}_name", ""),
    ]
