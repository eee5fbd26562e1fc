"""Custom tag commands: the cost of one command, and of Scan, which is defined as one."""

import statistics
import time
from collections.abc import Callable, Iterator

from construct import BitsInteger, Struct

from gen2emu.protocols import TagCommand, TagReplies, register_plugin, unregister_plugin
from gen2emu.reader import Reader
from gen2emu.scenarios import InProcess
from gen2emu.tags import Population

from .harness import Measurement

# The tag count, the frame size and the observed slots.
_SCANS = [(300, 512, 512), (10_000, 10_000, 10_000), (1_000_000, 1_000_000, 10_000)]


def _measure_call_us(function: Callable[[int], object], call_count: int) -> float:
    durations_s = []
    for index in range(call_count):
        start_s = time.perf_counter()
        function(index)
        durations_s.append(time.perf_counter() - start_s)
    return statistics.median(durations_s) * 1e6


def _measure_scan(tag_count: int, frame: int, observed: int) -> Measurement:
    reader = Reader(InProcess(Population(tag_count)))
    cost_us = _measure_call_us(lambda seed: reader.scan(frame, observed=observed, seed=seed), 101)
    return Measurement(f"Scan {observed:,} slots of {tag_count:,} tags, new seed", cost_us, "µs")


def run_benchmark() -> Iterator[Measurement]:
    replies, fields = TagReplies([0]), Struct("value" / BitsInteger(2))
    register_plugin("tag_command", "Ping", TagCommand("Ping", 0xE080, fields, lambda *_: replies))
    reader = Reader(InProcess(Population(10_000)))
    cost_us = _measure_call_us(lambda _: reader.send("Ping", value=1), 10_001)
    unregister_plugin("tag_command", "Ping")
    yield Measurement("Send a custom command with a trivial handler to 10,000 tags", cost_us, "µs")
    yield from (_measure_scan(*sizes) for sizes in _SCANS)
