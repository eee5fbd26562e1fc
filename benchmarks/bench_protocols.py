"""The baseline protocols: their speed, their analytic slot counts and their guarantees."""

import math
from collections.abc import Iterator
from fractions import Fraction
from functools import cache
from statistics import fmean

import numpy as np
from scipy.integrate import quad
from scipy.stats import binom

from gen2emu.reader import Reader
from gen2emu.scenarios import InProcess
from gen2emu.tags import Population

from .harness import Measurement, measure_median_s

_TAG_COUNT = 10_000
_COUNTING_PROTOCOLS = ("lof", "zoe", "src")
_OPTIONS_AT_FULL_SIZE = {"fixed-frame": {"q": 13}}  # 256 slots would stall
_TOLERANCE = 0.02
# Epsilon, delta, tag count and trial count.
_GUARANTEE_CASES = ((0.2, 0.1, 10, 200), (0.2, 0.1, 1_000, 200), (0.1, 0.05, 3_000, 100))


def _create_reader(protocol: str, tag_count: int, **options: float) -> Reader:
    """Return a reader of tags with random EPCs, which the query tree's analysis assumes."""
    population = Population(seed=1)
    population.add(np.random.default_rng(1).integers(256, size=(tag_count, 12), dtype=np.uint8))
    return Reader(InProcess(population), protocol=protocol, protocol_options=options)


@cache
def _compute_no_single_probability(tag_count: int, slot_count: int) -> Fraction:
    """Return the probability that no slot is single, by inclusion and exclusion."""
    arrangement_count = sum(
        (-1) ** k * math.comb(slot_count, k) * math.perm(tag_count, k)
        * (slot_count - k) ** (tag_count - k)
        for k in range(min(tag_count, slot_count) + 1)
    )  # fmt: skip
    return Fraction(arrangement_count, slot_count**tag_count)


@cache
def _compute_fixed_frame_count(tag_count: int, slot_count: int) -> float:
    """Return the exact mean number of frames, from the Markov chain of the unread count."""
    if tag_count == 0:
        return 0
    probabilities = [
        math.comb(slot_count, singles) * math.perm(tag_count, singles)
        * Fraction((slot_count - singles) ** (tag_count - singles), slot_count**tag_count)
        * _compute_no_single_probability(tag_count - singles, slot_count - singles)
        for singles in range(min(tag_count, slot_count - 1) + 1)
    ]  # fmt: skip
    later_count = sum(
        probability * _compute_fixed_frame_count(tag_count - singles, slot_count)
        for singles, probability in enumerate(probabilities)
        if singles
    )
    return (1 + later_count) / float(1 - probabilities[0])


def _compute_edfsa_slots_per_tag(tag_count: int) -> float:
    """Integrate the slots per read over the unread count, for the best power-of-two load."""

    def compute_slots_per_read(unread_count: float) -> float:
        load = unread_count / 2 ** math.ceil(math.log2(unread_count / (2 * math.log(2))))
        return math.exp(load) / load

    breaks = [2 * math.log(2) * 2**q for q in range(int(math.log2(tag_count)))]
    return quad(compute_slots_per_read, 1, tag_count, points=breaks)[0] / tag_count


def _measure_slots_per_tag() -> Iterator[Measurement]:
    tree_slots = 2 / math.log(2)
    # Protocol, options, tag count, inventory count and analytic slots per tag.
    cases = [
        ("fixed-frame", {"q": 6}, 100, 500, (64 * _compute_fixed_frame_count(100, 64) + 1) / 100),
        ("edfsa", {}, _TAG_COUNT, 10, _compute_edfsa_slots_per_tag(_TAG_COUNT)),
        ("eom-lee", {"initial_size": _TAG_COUNT}, _TAG_COUNT, 10, math.e),
        ("binary-tree", {}, _TAG_COUNT, 3, tree_slots),
        ("query-tree", {}, _TAG_COUNT, 1, tree_slots),
    ]
    for protocol, options, tag_count, inventory_count, expected in cases:
        reader = _create_reader(protocol, tag_count, **options)
        slot_count = fmean(reader.identify().slots.total for _ in range(inventory_count))
        yield Measurement(
            f"`{protocol}`, {tag_count:,} tags (analytic: {expected:.3f})",
            slot_count / tag_count,
            "slots/tag",
            expected * (1 - _TOLERANCE),
            expected * (1 + _TOLERANCE),
        )


def _measure_coverage(protocol: str) -> Iterator[Measurement]:
    for epsilon, delta, tag_count, trial_count in _GUARANTEE_CASES:
        reader = _create_reader(protocol, tag_count, epsilon=epsilon, delta=delta)
        counts = np.array([reader.identify().report["tag_count"] for _ in range(trial_count)])
        # A protocol that exactly meets its guarantee is below this limit in 1% of benchmarks.
        min_fraction = binom.ppf(0.01, trial_count, 1 - delta) / trial_count
        yield Measurement(
            f"`{protocol}`, ε = {epsilon}, δ = {delta}, {tag_count:,} tags, {trial_count} counts",
            100 * float(np.mean(abs(counts - tag_count) <= epsilon * tag_count)),
            "% within ε",
            100 * float(min_fraction),
        )


def _measure_times() -> Iterator[Measurement]:
    identification = ("fixed-frame", "edfsa", "eom-lee", "binary-tree", "query-tree")
    for protocol in (*identification, *_COUNTING_PROTOCOLS):
        reader = _create_reader(protocol, _TAG_COUNT, **_OPTIONS_AT_FULL_SIZE.get(protocol, {}))
        time_s = measure_median_s(reader.identify, repeat_count=3)
        yield Measurement(f"`{protocol}` on {_TAG_COUNT:,} tags", time_s, "s", max_value=1)


def run_benchmark() -> Iterator[Measurement]:
    yield from _measure_times()
    yield from _measure_slots_per_tag()
    for protocol in _COUNTING_PROTOCOLS:
        yield from _measure_coverage(protocol)
