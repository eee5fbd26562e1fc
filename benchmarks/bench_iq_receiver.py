"""The IQ receiver: its bit error rate, its false alarms, and the collisions that it resolves."""

import secrets
from collections.abc import Iterator, Mapping

import numpy as np

from gen2emu.phy.iq import Channel
from gen2emu.reader import Radio, Reader
from gen2emu.scenarios import load, run
from gen2emu.tags import Field, Population

from .harness import Measurement
from .iq_trials import (
    CODINGS,
    LINK,
    REFERENCE_RATE_HZ,
    compute_error_rate_bound,
    interpolate_required_db,
    measure_bit_error_rate,
    measure_recovery_rate,
)

_NOISE_FRAME_COUNT = 20  # of 32,768 slots


def _measure_error_rates() -> Iterator[Measurement]:
    rng, grid_db = np.random.default_rng(), np.linspace(6, 11, 101)
    coherent_db = interpolate_required_db(grid_db, compute_error_rate_bound(1, grid_db))
    for name, m in CODINGS.items():
        bound_db = interpolate_required_db(grid_db, compute_error_rate_bound(m, grid_db))
        points_db = bound_db + np.array([0.0, 1.0])
        rates = np.array([measure_bit_error_rate(m, point_db, 3000, rng) for point_db in points_db])
        required_db = interpolate_required_db(points_db, rates)
        yield Measurement(f"Eb/N₀ for a bit error rate of 10⁻³, {name}", required_db, "dB")
        yield Measurement(
            f"{name}, above that code's limit", required_db - bound_db, "dB", max_value=1
        )
        if m > 1:  # no receiver can come within 1.85 dB
            yield Measurement(f"{name}, above FM0's 2p(1 − p)", required_db - coherent_db, "dB")


def _measure_false_alarms() -> Iterator[Measurement]:
    false_alarm_count = 0
    for frame_index in range(_NOISE_FRAME_COUNT):
        channel = Channel(snr_db=3 * frame_index, offset_hz=1000 * frame_index)
        slots = Reader(Radio(Field(Population(0), channel, secrets.randbits(31))), LINK).listen(15)
        false_alarm_count += slots.total - slots.empty
    yield Measurement(
        f"False replies in {_NOISE_FRAME_COUNT << 15:,} slots of noise",
        false_alarm_count,
        "",
        max_value=0,
    )


def _measure_recovery() -> Iterator[Measurement]:
    rng = np.random.default_rng()
    for link in (LINK, "fm0-40", "speedway-0", "e710-223", "speedway-2", "e710-285"):
        for tag_count, trial_count, min_percent in ((2, 2000, 95), (3, 500, None), (4, 500, None)):
            recovery_rate = measure_recovery_rate(tag_count, trial_count, rng, link)
            yield Measurement(
                f"RN16 recovered from {tag_count} tags, {link}",
                100 * recovery_rate,
                "%",
                min_percent,
            )
    for tag_count, trial_count in ((2, 2000), (3, 500), (4, 500)):
        recovery_rate = measure_recovery_rate(tag_count, trial_count, rng, is_synchronized=True)
        yield Measurement(
            f"RN16 recovered from {tag_count} tags of one clock and delay", 100 * recovery_rate, "%"
        )


def _measure_inventory_cost(settings: Mapping[str, object]) -> tuple[int, float]:
    """Return the slot count and the air time in µs needed to read every tag."""
    settings = {"seed": secrets.randbits(31), "iq.rate_hz": REFERENCE_RATE_HZ, **settings}
    rounds = run(load("collisions", settings)).rounds
    assert all(
        round_result["inventory"]["identified"] == round_result["truth"]["present"]
        for round_result in rounds
    )
    slot_count = sum(round_result["slots"] for round_result in rounds)
    return slot_count, sum(round_result["air_us"] for round_result in rounds)


def _measure_throughput() -> Iterator[Measurement]:
    for tag_count in (100, 1000, 10_000):
        settings = {"population.tags": tag_count, "rounds": 10_000 // tag_count}
        slot_count, air_us = _measure_inventory_cost(settings)
        plain_slot_count, plain_us = _measure_inventory_cost(settings | {"iq.resolve": False})
        yield Measurement(
            f"Resolving {tag_count:,} tags", 10_000 / slot_count, "tags per slot", min_value=0.65
        )
        yield Measurement(
            f"Not resolving {tag_count:,} tags", 10_000 / plain_slot_count, "tags per slot"
        )
        yield Measurement(f"Less air time by resolving, {tag_count:,} tags", plain_us / air_us, "×")


def run_benchmark() -> Iterator[Measurement]:
    yield from _measure_error_rates()
    yield from _measure_false_alarms()
    yield from _measure_recovery()
    yield from _measure_throughput()
