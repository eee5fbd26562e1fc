"""Benchmark decoding and auditing: speed per coding and format, memory on 4 GB, and errors."""

import json
import secrets
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.io import savemat, wavfile

from gen2emu.audit import audit
from gen2emu.phy import LINKS, Link, build_command, crc_bits
from gen2emu.phy.bits import hex_to_bits
from gen2emu.phy.iq import Backscatter, Timeline
from gen2emu.phy.recordings import decode, open_recording
from tests.support.foreign_signals import GENERATORS_BY_KIND, generate_foreign_signal
from tests.support.recording_builder import generate_random_session

from .harness import Measurement, measure_median_command, measure_median_s, run_command

# Link name, sample rate and collision probability. The lowest typical rate is the worst case.
_LINK_CASES = [
    ("speedway-0", 4e6, 0.0),
    ("speedway-1", 4e6, 0.0),
    ("speedway-4", 4e6, 0.0),
    ("fm0-256", 2e6, 0.0),
    ("e710-223", 2e6, 0.0),
    ("e710-244", 2e6, 0.0),
    ("e710-285", 2e6, 0.0),
    ("fm0-40", 4e5, 0.0),
    ("speedway-0", 25e6, 0.0),
    ("e710-244", 2e6, 0.7),
]
_SLOW_LINK = replace(LINKS["fm0-40"], t2_us=480)
_SPEED_UNIT = "Msamples/s"


def _generate_inventory(
    link: Link,
    rate_hz: float,
    read_count: int,
    min_read_us: float = 0.0,
    collision_probability: float = 0.0,
) -> tuple[np.ndarray, set[str]]:
    """Return the samples and EPCs of an inventory with a random EPC, gain and clock per tag.

    With `collision_probability`, an empty slot and a collision precede a read.
    """
    rng = np.random.default_rng()
    timeline, epcs = Timeline(link), set()
    query = build_command("Query", dr=link.dr_bit, m=link.m_bits, trext=int(link.trext))

    def draw_backscatter() -> Backscatter:
        gain = rng.uniform(0.03, 0.1) * np.exp(2j * np.pi * rng.random())
        return Backscatter(gain, rng.uniform(-1, 1), link.blf_tolerance * rng.uniform(-0.5, 0.5))

    for _ in range(read_count):
        start_us = timeline.command(query)
        if rng.random() < collision_probability:
            timeline.command(build_command("QueryRep"))
            for _ in range(2):
                timeline.reply(f"{rng.integers(1 << 16):016b}", draw_backscatter())
            timeline.command(build_command("QueryRep"))
        backscatter = draw_backscatter()
        rn16, epc = int(rng.integers(1 << 16)), rng.bytes(12).hex().upper()
        timeline.reply(f"{rn16:016b}", backscatter)
        timeline.command(build_command("ACK", rn16=rn16))
        timeline.reply((bits := hex_to_bits("3000" + epc)) + crc_bits(bits), backscatter)
        timeline.wait(max(start_us + min_read_us - timeline.now_us, 0))
        epcs.add(epc)
    return timeline.received(rate_hz, leakage=0.6 + 0.8j, noise=0.003**2, offset_hz=50), epcs


def _measure_decode_speed(
    path: Path, rate_hz: float, sample_count: int, expected_epcs: set[str], repeat_count: int = 7
) -> float:
    """Return the speed of `decode` in millions of samples per second."""
    assert decode(path, rate_hz).epcs == dict.fromkeys(expected_epcs, 1)
    return sample_count / measure_median_s(lambda: decode(path, rate_hz), repeat_count) / 1e6


def _measure_links(path: Path) -> Iterator[Measurement]:
    for link_name, rate_hz, collision_probability in _LINK_CASES:
        samples, epcs = _generate_inventory(
            LINKS[link_name], rate_hz, 500, collision_probability=collision_probability
        )
        samples.tofile(path)
        suffix = ", with collisions" if collision_probability else ""
        name = f"decode(), {link_name} at {rate_hz / 1e6:g} MS/s{suffix}"
        speed = _measure_decode_speed(path, rate_hz, len(samples), epcs)
        yield Measurement(name, speed, _SPEED_UNIT, min_value=50)


def _measure_formats(directory: Path) -> Iterator[Measurement]:
    samples, epcs = _generate_inventory(_SLOW_LINK, 2e6, 100, min_read_us=7500)
    iq_pairs = 0.8 * samples.view(np.float32).reshape(-1, 2)
    writers_by_suffix = {
        "ci16": (iq_pairs * 32767).astype("<i2").tofile,
        "cu8": np.round(iq_pairs * 127.5 + 127.5).astype("u1").tofile,
        "npy": lambda path: np.save(path, samples),
        "wav": lambda path: wavfile.write(path, 2_000_000, iq_pairs),
        "mat": lambda path: savemat(path, {"samples": samples}),
        "csv": lambda path: np.savetxt(path, iq_pairs, "%.4f", ","),
    }
    for suffix, write_file in writers_by_suffix.items():
        write_file(path := directory / f"recording.{suffix}")
        speed = _measure_decode_speed(path, 2e6, len(samples), epcs, repeat_count=3)
        yield Measurement(
            f"decode(), FM0 40 kHz, 100 reads in a .{suffix} file", speed, _SPEED_UNIT
        )


def _write_copies(path: Path, samples: np.ndarray, copy_count: int) -> None:
    with path.open("wb") as file:
        for _ in range(copy_count):
            samples.tofile(file)


def _measure_file_sizes(path: Path) -> Iterator[Measurement]:
    arguments = path, "--rate", 2e6, "--json"
    samples, epcs = _generate_inventory(_SLOW_LINK, 2e6, 1)
    samples.tofile(path)
    run = measure_median_command("decode", *arguments, repeat_count=3)
    assert set(json.loads(run.stdout)["epcs"]) == epcs
    yield Measurement("`gen2emu decode`, one read", run.wall_s, "s")

    samples, epcs = _generate_inventory(_SLOW_LINK, 2e6, 1000, min_read_us=7500)
    samples.tofile(path)
    speed = _measure_decode_speed(path, 2e6, len(samples), epcs)
    name = "decode(), FM0 40 kHz, 15 M samples, 1,000 reads"
    yield Measurement(name, speed, _SPEED_UNIT, min_value=280)
    run = measure_median_command("decode", *arguments, repeat_count=3)
    assert set(json.loads(run.stdout)["epcs"]) == epcs
    yield Measurement("`gen2emu decode --json`, the same", run.wall_s, "s", max_value=0.6)
    report = audit(recording := open_recording(path, 2e6))
    assert report.passed and report.replies == 2000
    speed = len(samples) / measure_median_s(lambda: audit(recording)) / 1e6
    yield Measurement("audit(), the same", speed, _SPEED_UNIT)

    _write_copies(path, samples, copy_count := 20)
    run = measure_median_command("decode", *arguments, repeat_count=3)
    assert json.loads(run.stdout)["epcs"] == dict.fromkeys(epcs, copy_count)
    speed = copy_count * len(samples) / run.wall_s / 1e6
    name = "`gen2emu decode --json`, 300 M samples, by wall time"
    yield Measurement(name, speed, _SPEED_UNIT, min_value=170)

    _write_copies(path, samples, copy_count := int(4e9 / samples.nbytes) + 1)
    runs = {command: run_command(command, *arguments) for command in ("decode", "audit")}
    assert json.loads(runs["decode"].stdout)["epcs"] == dict.fromkeys(epcs, copy_count)
    assert json.loads(runs["audit"].stdout)["replies"] == 2000 * copy_count
    for command, run in runs.items():
        name = f"`gen2emu {command}`, 4 GB"
        yield Measurement(name, copy_count * len(samples) / run.cpu_s / 1e6, _SPEED_UNIT)
        yield Measurement(f"{name}: memory", run.peak_mb, "MB", max_value=500)


def _measure_accuracy(session_count: int = 300) -> Iterator[Measurement]:
    """Count errors on random links, rates and impairments from the tests' waveform generator."""
    for step_db in ((20, 35), (15, 20)):
        sent_count = correct_count = misread_count = 0
        for _ in range(session_count):
            samples, rate_hz, builder = generate_random_session(secrets.randbits(32), step_db)
            frames = decode(samples, rate_hz).frames
            actual_frames = Counter((frame.name, frame.bits) for frame in frames if not frame.cause)
            expected_frames = Counter((frame.name, frame.bits) for frame in builder.sent_frames)
            sent_count += expected_frames.total()
            correct_count += (expected_frames & actual_frames).total()
            misread_count += (actual_frames - expected_frames).total()
        name = f"{sent_count:,} frames on random links, {step_db[0]} to {step_db[1]} dB"
        yield Measurement(f"{name}: not decoded", sent_count - correct_count, "frames")
        yield Measurement(f"{name}: misread with no cause", misread_count, "frames")


def measure_false_frames(recording_count: int = 20) -> Iterator[Measurement]:
    """Count the frames in recordings of 100,000 samples that contain no Gen2 signal."""
    for kind in GENERATORS_BY_KIND:
        frames, duration_s = [], 0.0
        for _ in range(recording_count):
            samples, rate_hz = generate_foreign_signal(kind, secrets.randbits(32))
            frames += decode(samples, rate_hz).frames
            duration_s += len(samples) / rate_hz
        failed_count = sum(frame.cause is not None for frame in frames)
        name = f"False frames in {duration_s:.1f} s of {kind}"
        yield Measurement(
            f"{name}: with no cause", len(frames) - failed_count, "frames", max_value=0
        )
        yield Measurement(f"{name}: listed as failed", failed_count, "frames")


def run_benchmark() -> Iterator[Measurement]:
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "recording.cf32")
        yield from _measure_links(path)
        yield from _measure_formats(path.parent)
        yield from _measure_file_sizes(path)
    yield from _measure_accuracy()
    yield from measure_false_frames()
