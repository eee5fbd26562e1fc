import numpy as np
import pytest

from gen2emu.base.errors import InputError
from gen2emu.estimators.churn import COUNT_NAMES, Goal, estimate_churn, slot_pairs
from gen2emu.reader import Filter, MarkMonitor, Monitor, Reader, plan_scan
from gen2emu.reader.churn import scan_sizing
from gen2emu.scenarios import InProcess
from gen2emu.tags import Population


class MonitorHarness:
    """A population that a test modifies, and a monitor that has completed its first round."""

    def __init__(self, tags, monitor_class=Monitor, seed=1, **options):
        self.rng = np.random.default_rng(seed)
        self.population = Population(tags, seed=seed)
        self.reader = Reader(InProcess(self.population))
        if monitor_class is Monitor:
            options["seed"] = seed
        self.monitor = monitor_class(self.reader, **options)
        self.first_observation = self.monitor.observe()

    def apply_churn(self, departed, new):
        self.true_counts = np.array([departed, len(self.population) - departed, new])
        self.population.remove(self.rng.choice(self.population.indices, departed, replace=False))
        self.population.add(new)

    def observe_churn(self):
        self.observation = self.monitor.observe()
        self.estimate = list(self.observation.churn.values())[-1]
        return self.observation

    def run_round(self, departed, new):
        self.apply_churn(departed, new)
        return self.observe_churn()

    @property
    def is_accurate(self):
        """For each count, whether the last estimate meets the round's accuracy requirement."""
        requirement = self.observation.details["promise"]
        allowed_errors = np.maximum(
            requirement["error"] * self.true_counts, requirement["tolerance"]
        )
        return abs(self.estimate[:3] - self.true_counts) <= allowed_errors

    @property
    def is_covered(self):
        """For each count, whether the last interval contains the true value."""
        low, high = np.transpose([self.estimate.interval[name] for name in COUNT_NAMES])
        return (low <= self.true_counts) & (self.true_counts <= high)


@pytest.mark.parametrize("monitor_class", [Monitor, MarkMonitor])
@pytest.mark.parametrize("tag_count", [0, 10, 300, 5000])
def test_observe_meets_accuracy_from_first_estimate(tag_count, monitor_class):
    accuracy_flags, coverage_flags = [], []
    for seed in range(25):
        harness = MonitorHarness(tag_count, monitor_class, seed)
        assert not harness.first_observation.churn
        assert harness.first_observation.present == pytest.approx(tag_count, rel=0.05, abs=2)
        for _ in range(3):
            harness.run_round(tag_count // 10, tag_count // 10)
            accuracy_flags.append(harness.is_accurate)
            coverage_flags.append(harness.is_covered)
    assert np.mean(accuracy_flags) >= 0.94
    assert np.mean(coverage_flags) >= 0.91


def test_monitor_with_steady_churn_keeps_key_near_planned_air_time():
    harness = MonitorHarness(3000)
    observations = [harness.run_round(300, 300) for _ in range(30)][2:]
    assert sum("changeover" in observation.details for observation in observations) <= 2
    mean_air_us = np.mean([observation.slots.air_us for observation in observations])
    assert mean_air_us < 1.35 * plan_scan(300, 2700, 300).air_us


@pytest.mark.parametrize("monitor_class", [Monitor, MarkMonitor])
@pytest.mark.parametrize(
    ("tag_count", "step_churn"), [(500, (50, 4550)), (5000, (4550, 50)), (0, (0, 5000))]
)
def test_observe_after_tenfold_step_keeps_coverage_and_recovers_in_two_rounds(
    tag_count, step_churn, monitor_class
):
    accuracy_flags, coverage_flags = [], []
    for seed in range(15):
        harness = MonitorHarness(tag_count, monitor_class, seed)
        for _ in range(2):
            harness.run_round(tag_count // 10, tag_count // 10)
        harness.run_round(*step_churn)
        if harness.estimate.reason is None:
            coverage_flags.extend(harness.is_covered)
        for _ in range(2):
            churn_count = len(harness.population) // 10
            harness.run_round(churn_count, churn_count)
            coverage_flags.extend(harness.is_covered)
        accuracy_flags.append(harness.is_accurate)
    assert np.mean(coverage_flags) >= 0.9
    assert np.mean(accuracy_flags) >= 0.93


def test_monitor_changeover_scans_under_both_keys():
    harness = MonitorHarness(200)
    observation = harness.run_round(0, 200_000)
    old_scan, new_scan = observation.scans
    assert old_scan.key == harness.first_observation.scans[0].key != new_scan.key
    assert observation.details["changeover"] == {
        "frame": new_scan.frame,
        "observed": new_scan.observed,
        "key": new_scan.seed,
    }
    assert "saturated" in harness.estimate.reason
    # The total includes the rough count between the two scans.
    assert observation.slots.total > old_scan.observed + new_scan.observed
    assert harness.run_round(20_000, 0).scans[0].key == new_scan.key
    assert harness.is_accurate.all()


def test_monitor_with_explicit_goal_ignores_time_budget():
    explicit_harness = MonitorHarness(1000, goal=Goal(error=0.01))
    default_harness = MonitorHarness(1000, capture="present")
    assert explicit_harness.run_round(100, 100).details["promise"]["tolerance"] == 1
    assert explicit_harness.is_accurate.all()
    assert default_harness.run_round(10, 10).details["promise"]["tolerance"] > 1
    identification_us = 1000 * 1395
    assert explicit_harness.first_observation.slots.air_us > 1.1 * identification_us
    assert default_harness.first_observation.slots.air_us < 1.1 * identification_us


def test_monitor_with_infeasible_goal_raises_tolerance_and_warns_once(caplog):
    scan_sizing._warn_tolerance_raised.cache_clear()
    MonitorHarness(1000, goal=Goal(error=0.01)).run_round(100, 100)
    assert "raised" not in caplog.text
    harness = MonitorHarness(1000, estimators=["cce"], goal=Goal(error=0.01))
    assert harness.run_round(100, 100).details["promise"]["tolerance"] > 10
    assert caplog.text.count("raised") == 1


def test_monitor_with_fixed_key_makes_any_two_rounds_comparable():
    harness = MonitorHarness(2000, frame=4000, key=77, reply="fingerprint")
    for _ in range(4):
        harness.population.remove(harness.population.indices[:100])
        harness.observe_churn()
    first_scan, last_scan = harness.first_observation.scans[0], harness.observation.scans[0]
    assert last_scan.key == (4000, 77)
    estimate = estimate_churn(slot_pairs(first_scan, last_scan))
    assert estimate[:3] == pytest.approx((400, 1600, 0), abs=20)


def test_monitor_with_fingerprints_reduces_error_at_high_churn():
    errors_by_reply = {"rn16": [], "fingerprint": []}
    for reply, errors in errors_by_reply.items():
        for seed in range(20):
            harness = MonitorHarness(1000, seed=seed, frame=2000, reply=reply)
            harness.run_round(900, 900)
            errors.append(harness.estimate.remaining - 100)
    assert np.std(errors_by_reply["fingerprint"]) < 0.6 * np.std(errors_by_reply["rn16"])


def test_monitor_counts_tags_with_duplicate_epcs():
    harness = MonitorHarness(["3000" + "0" * 20] * 2000)
    harness.run_round(400, 0)
    assert harness.is_accurate.all()


def test_mark_monitor_sends_only_standard_commands():
    harness = MonitorHarness(500, MarkMonitor)
    harness.reader.scan = None
    harness.run_round(50, 80)
    assert harness.is_accurate.all()
    population = harness.population
    assert {population.inspect(index).sessions for index in population.indices} == {"AAAB"}


def test_mark_monitor_above_max_q_is_unbiased_by_periodic_departures():
    harness = MonitorHarness(150_000, MarkMonitor, goal=Goal(error=0.1, tolerance=2000))
    harness.population.remove(harness.population.indices[::4])
    harness.observe_churn()
    assert harness.estimate[:3] == pytest.approx((37_500, 112_500, 0), abs=3750)


def test_mark_monitor_after_carrier_off_beyond_persistence_returns_reason():
    harness = MonitorHarness(500, MarkMonitor)
    for carrier_off_s, expects_estimate in ((1.5, True), (3, False), (0.001, True)):
        harness.reader.carrier_off(carrier_off_s * 1e6)
        harness.reader.carrier_on()
        harness.run_round(50, 50)
        if expects_estimate:
            assert harness.is_accurate.all()
        else:
            assert "carrier was off" in harness.estimate.reason


def test_mark_monitor_counts_cleared_flag_as_departed_and_new():
    harness = MonitorHarness(1000, MarkMonitor)
    quarter_filter = Filter("0", "tid", 94, 2, action=1, target="s3")  # matches 1 tag in 4
    harness.reader.transmit_bits(quarter_filter.bits)
    harness.observe_churn()
    assert harness.estimate[:3] == pytest.approx((250, 750, 250), abs=20)


def test_mark_monitor_with_arrivals_marked_by_other_reader_returns_reason():
    harness = MonitorHarness(1000, MarkMonitor)
    harness.apply_churn(0, 200)
    harness.reader.transmit_bits(Filter("", action=4, target="s3").bits)
    harness.observe_churn()
    assert "another reader" in harness.estimate.reason


@pytest.mark.parametrize(
    ("monitor_class", "options", "message"),
    [
        (Monitor, {"key": 1}, "need a frame"),
        (Monitor, {"estimators": []}, "`estimators` is empty"),
        (Monitor, {"estimators": ["acee"]}, "Did you mean ace"),
        (MarkMonitor, {"session": 1}, "Use 2 or 3"),
    ],
)
def test_monitor_constructor_rejects_invalid_options(monitor_class, options, message):
    with pytest.raises(InputError, match=message):
        MonitorHarness(1, monitor_class, **options)
