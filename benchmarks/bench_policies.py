"""Q policies: air time relative to the oracle policy, and identification speed."""

import secrets
from collections.abc import Iterator

from gen2emu.phy.link_profiles import resolve_link
from gen2emu.reader import Reader
from gen2emu.scenarios import InProcess
from gen2emu.tags import Population

from .harness import Measurement, measure_median_s
from .optimal_policy import compute_min_air_us

LINK_NAMES = ("nominal", "speedway-0", "fm0-40")
TAG_COUNTS = (100, 1_000, 10_000, 30_000)
BASELINE_POLICIES = ("nn", "bayes", "ilcm", "schoute", "q-algorithm")
READS_PER_MEASUREMENT = 600_000  # gives air times to about 0.04%
AIR_TIME_UNIT = "µs per tag"


def run_benchmark() -> Iterator[Measurement]:
    for link in LINK_NAMES:
        for tag_count in TAG_COUNTS:
            yield from _compare_adaptive_with_oracle(link, tag_count)
    for policy in BASELINE_POLICIES:
        for tag_count in TAG_COUNTS:
            air_us = _measure_air_us_per_tag(policy, tag_count)
            yield Measurement(f"`{policy}`, {tag_count:,} tags, nominal", air_us, AIR_TIME_UNIT)
    for policy in ("nn", "adaptive", "q-algorithm"):
        air_us = _measure_air_us_per_tag(policy, 1000, compute_us=1700)
        label = f"`{policy}`, 1,000 tags, nominal, 1.7 ms per decision"
        yield Measurement(label, air_us, AIR_TIME_UNIT)
    for policy in ("nn", "adaptive"):
        for tag_count in (1_000, 10_000, 30_000, 300_000):
            yield _measure_slot_rate(policy, tag_count)


def _compare_adaptive_with_oracle(link: str, tag_count: int) -> Iterator[Measurement]:
    oracle_us = _measure_air_us_per_tag("oracle", tag_count, link)
    adaptive_us = _measure_air_us_per_tag("adaptive", tag_count, link)
    case = f"{tag_count:,} tags, {link}"
    yield Measurement(f"`oracle`, {case}", oracle_us, AIR_TIME_UNIT)
    if tag_count == 100:
        excess_percent = 100 * (oracle_us * tag_count / _compute_optimum_us(link, tag_count) - 1)
        yield Measurement(f"`oracle` above the exact optimum, {case}", excess_percent, "%")
    max_us = 1410 if link == "nominal" and tag_count >= 1000 else None
    yield Measurement(f"`adaptive`, {case}", adaptive_us, AIR_TIME_UNIT, max_value=max_us)
    excess_percent = 100 * (adaptive_us / oracle_us - 1)
    max_percent = 2.5 if tag_count == 100 else 0.5
    yield Measurement(
        f"`adaptive` above `oracle`, {case}", excess_percent, "%", max_value=max_percent
    )


def _create_reader(
    policy: str, tag_count: int, link: str = "nominal", compute_us: float = 0
) -> Reader:
    backend = InProcess(Population(tag_count, seed=secrets.randbits(31)))
    return Reader(backend, link, q_estimator=policy, compute_us=compute_us)


def _run_inventories(reader: Reader, tag_count: int, inventory_count: int) -> tuple[int, float]:
    """Return the total slots and air time in µs of inventories from Q = 4, count unknown."""
    slot_count, air_us = 0, 0.0
    for _ in range(inventory_count):
        inventory = reader.identify(on_reads=lambda reads: None)
        assert inventory.identified == tag_count and not inventory.incomplete
        slot_count += inventory.slots.total
        air_us += inventory.slots.air_us
    return slot_count, air_us


def _measure_air_us_per_tag(
    policy: str, tag_count: int, link: str = "nominal", compute_us: float = 0
) -> float:
    inventory_count = READS_PER_MEASUREMENT // tag_count
    reader = _create_reader(policy, tag_count, link, compute_us)
    _, air_us = _run_inventories(reader, tag_count, inventory_count)
    return air_us / (inventory_count * tag_count)


def _compute_optimum_us(link_name: str, tag_count: int) -> float:
    """Return the minimum air time, including the Select that starts each measured inventory."""
    _, empty_inventory_us = _run_inventories(_create_reader("oracle", 0, link_name), 0, 1)
    link = resolve_link(link_name)
    return empty_inventory_us + compute_min_air_us(link, tag_count) - compute_min_air_us(link, 0)


def _measure_slot_rate(policy: str, tag_count: int) -> Measurement:
    reader, slot_counts = _create_reader(policy, tag_count), []
    inventory_count = max(90_000 // tag_count, 1)
    duration_s = measure_median_s(
        lambda: slot_counts.append(_run_inventories(reader, tag_count, inventory_count)[0])
    )
    slot_rate = sum(slot_counts) / len(slot_counts) / duration_s / 1e6
    label = f"Identification with `{policy}`, {tag_count:,} tags"
    return Measurement(label, slot_rate, "M slots/s", min_value=3)
