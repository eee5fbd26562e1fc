"""The cost of tracing a run, and the speed of auditing its trace."""

import json
import secrets
import tempfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from gen2emu.audit import ListedFrame, audit, list_frames, save_diagram, save_vcd
from gen2emu.scenarios import Scenario, from_dict, run

from .harness import Measurement, measure_median_command, measure_median_s, run_command

LARGE_TRACE_FRAME_COUNT = 50_000_000
CSV_FRAME_COUNTS = (1_000, 50_000, 500_000)


def _create_scenario(
    tag_count: int, round_count: int, link: str = "speedway-2", **sections: object
) -> Scenario:
    document = {
        "seed": secrets.randbits(31),
        "rounds": round_count,
        "population": {"tags": tag_count},
        "reader": {"link": link},
        "churn": {"estimators": []},
    }
    return from_dict(document | sections)


def _measure_tracing_overhead(name: str, scenario: Scenario, run_directory: Path) -> Measurement:
    """Alternate traced and untraced runs, so that both see the same machine load."""
    ratios = sorted(
        measure_median_s(lambda: run(scenario, out=run_directory, overwrite=True), 1)
        / measure_median_s(lambda: run(scenario), 1)
        for _ in range(5)
    )
    assert run(scenario, out=run_directory, overwrite=True).rounds == run(scenario).rounds
    return Measurement(f"Traced run over untraced, {name}", ratios[2], "×", max_value=3)


def _measure_audit_rate(
    name: str, run_directory: Path, should_pass: bool, strict: bool = False
) -> Measurement:
    report = audit(run_directory, strict=strict)
    assert report.passed == should_pass
    frames_per_s = (report.commands + report.replies) / measure_median_s(
        lambda: audit(run_directory, strict=strict), 5
    )
    return Measurement(f"Audit, {name}", frames_per_s / 1e6, "M frames/s", min_value=5)


def _measure_csv_audit(run_directory: Path, path: Path) -> Iterator[Measurement]:
    frames = islice(list_frames(run_directory), max(CSV_FRAME_COUNTS))
    rows = [f"{frame.start_us},{frame.end_us},{frame.event},{frame.bits}\n" for frame in frames]
    for frame_count in CSV_FRAME_COUNTS:
        path.write_text("start_us,end_us,direction,bits\n" + "".join(rows[:frame_count]))
        report = audit(path)
        assert report.passed and report.commands + report.replies == frame_count
        assert abs((report.rule("Tari").measured or 0) - 20) < 0.01
        name = f"a CSV file of {frame_count:,} frames, symbols solved"
        yield Measurement(f"Audit of {name}", 1e3 * measure_median_s(lambda: audit(path), 3), "ms")
    command_run = run_command("audit", path)
    yield Measurement("`gen2emu audit`, the same", command_run.wall_s, "s")
    yield Measurement("`gen2emu audit`, the same: memory", command_run.peak_mb, "MB")


def _measure_exports(run_directory: Path, path: Path) -> Iterator[Measurement]:
    def list_first_frames() -> list[ListedFrame]:
        return list(islice(list_frames(run_directory), 2000))

    frames, vcd_path, image_path = (
        list_first_frames(),
        path.with_suffix(".vcd"),
        path.with_suffix(".png"),
    )
    yield Measurement("Listing 2,000 frames", measure_median_s(list_first_frames, 3), "s")
    duration_s = measure_median_s(lambda: save_vcd(frames, vcd_path, overwrite=True), 3)
    assert vcd_path.read_text().count("sEPC,") == sum(frame.name == "EPC" for frame in frames)
    yield Measurement("Saving them as VCD", duration_s, "s")
    duration_s = measure_median_s(lambda: save_diagram(frames[:20], image_path, overwrite=True), 3)
    yield Measurement("A diagram of 20 frames", duration_s, "s")


def run_benchmark() -> Iterator[Measurement]:
    with tempfile.TemporaryDirectory() as directory:
        run_directory = Path(directory, "run")
        yield _measure_tracing_overhead("1,000 tags", _create_scenario(1000, 300), run_directory)
        yield _measure_audit_rate("inventory", run_directory, should_pass=True)
        yield from _measure_csv_audit(run_directory, Path(directory, "frames.csv"))
        yield from _measure_exports(run_directory, Path(directory, "frames"))
        varied_chip = {"clock_variation": 1, "t1_variation": 1}
        yield _measure_tracing_overhead(
            "10,000 tags with their own clocks",
            _create_scenario(10_000, 30, chip=varied_chip),
            run_directory,
        )
        yield _measure_audit_rate("tags with their own clocks", run_directory, should_pass=True)
        yield _measure_tracing_overhead(
            "scans", _create_scenario(10_000, 20, "nominal", churn={"frame": 30_000}), run_directory
        )
        yield _measure_audit_rate("nominal link with scans", run_directory, should_pass=True)
        yield _measure_audit_rate(
            "the same, strict: most frames violate a rule",
            run_directory,
            should_pass=False,
            strict=True,
        )

        run(_create_scenario(100, 1), out=run_directory, overwrite=True)
        yield Measurement(
            "`gen2emu audit`, 100 tags", measure_median_command("audit", run_directory).wall_s, "s"
        )

        run(
            _create_scenario(20_000, LARGE_TRACE_FRAME_COUNT // 125_000),
            out=run_directory,
            overwrite=True,
        )
        command_run = run_command("audit", run_directory, "--json")
        report = json.loads(command_run.stdout)
        frame_count = report["commands"] + report["replies"]
        assert frame_count >= LARGE_TRACE_FRAME_COUNT
        name = f"`gen2emu audit`, {frame_count / 1e6:.0f} M frames"
        yield Measurement(name, frame_count / command_run.cpu_s / 1e6, "M frames/s", min_value=5)
        yield Measurement(f"{name}, memory", command_run.peak_mb, "MB", max_value=1000)
        yield Measurement(
            "Trace size",
            (run_directory / "trace.arrows").stat().st_size / frame_count,
            "bytes/frame",
        )
