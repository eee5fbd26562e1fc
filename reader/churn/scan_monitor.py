"""Monitor churn by comparing each round's seeded scan with the previous one."""

import math
from collections.abc import Sequence
from dataclasses import replace

from ...base.errors import InputError
from ...base.plugins import get_plugin
from ...base.rng import create_stream
from ...estimators.churn import (
    CHURN_METHODS,
    ChurnEstimate,
    Observation,
    Scan,
    ScanReplyName,
    estimate_churn,
    slot_pairs,
)
from ...estimators.churn.estimate import METHODS_BY_ACCURACY, CaptureMode
from ...estimators.churn.forecast import Goal, forecast_churn
from ...estimators.churn.observation import ChurnMethod, get_sizing_observation
from ..reader import Reader
from ..results import SlotCounts
from .estimator_plugin import EstimatorBinding, resolve_estimator_name
from .frame_runner import FrameRunner, Pausable, ScanRequest, run_to_completion
from .monitor_base import (
    ChurnObservation,
    ScanDetailsJson,
    ScanParametersJson,
    estimate_rough_count,
    resolve_capture_mode,
    sum_slots,
)
from .planning import compute_scan_costs
from .scan_sizing import ScanSelector, ScanSettings, compute_time_budget_us

_ROUGH_COUNT_MARGIN = 1.1  # allows for an underestimate
# One round's fitted capture rate is noisy, so scans are sized for an exponential moving average.
_INITIAL_CAPTURE_RATE, _CAPTURE_RATE_SMOOTHING = 0.5, 0.2
# A round with a changeover has two scans, and a scan can be longer than expected.
_ROUND_BUDGET_FRACTION = 0.46


class Monitor:
    """Estimates the churn between calls to `observe` from seeded scans.

    With `frame`, every scan has that size and the same key. Otherwise the monitor sizes its scans
    for `goal`, and a round that changes to a new key (f, r) scans under both keys.

    Args:
        reader: The reader that performs the scans.
        estimators: The methods to apply: any of "ece", "cce", "ace" and the plug-ins. Scans are
            sized for the most accurate built-in one, or else for the first `Observation`, or ACE.
        goal: The accuracy to size the scans for. The default is `Goal()`.
        frame: A fixed frame size f, in slots.
        observed: A fixed number of observed slots f′. The default is `frame`.
        key: A fixed hash seed r. The default is drawn from `seed`.
        reply: The tags' reply type: "bit", "rn16" or "fingerprint".
        capture: "present", "absent", or "detect" to test for capture.
        receiver: A measured receiver model, which replaces ACE's ideal one.
        seed: The seed of the random stream that generates keys.
        runner: Transmits the scans within a schedule. By default they are not interrupted.

    Raises:
        InputError: If `estimators` is empty or has an unknown name, if `observed` or `key` is
            passed without `frame`, or if `receiver` needs another `reply`.
    """

    def __init__(
        self,
        reader: Reader,
        estimators: Sequence[str] = CHURN_METHODS,
        *,
        goal: Goal | None = None,
        frame: int | None = None,
        observed: int | None = None,
        key: int | None = None,
        reply: ScanReplyName = "rn16",
        capture: CaptureMode = "detect",
        receiver: Observation | None = None,
        seed: int = 1,
        runner: FrameRunner | None = None,
    ) -> None:
        if frame is None and (observed is not None or key is not None):
            raise InputError("`observed` and `key` need a frame. Set `frame`, or omit all three.")
        estimators = [estimators] if isinstance(estimators, str) else estimators
        if not estimators:
            raise InputError(f"`estimators` is empty. Choose from {', '.join(CHURN_METHODS)}.")
        if receiver and receiver.reply == "fingerprint" and reply != "fingerprint":
            raise InputError('`receiver` models resolved fingerprints. Pass `reply="fingerprint"`.')
        self.reader, self.goal = reader, goal or Goal()
        self._runner = runner or FrameRunner(reader)
        self._reply: ScanReplyName = reply
        self._capture_setting: CaptureMode = capture
        self._names = list(dict.fromkeys(map(resolve_estimator_name, estimators)))
        self._methods_by_name: dict[str, ChurnMethod] = {}
        self._bindings_by_name: dict[str, EstimatorBinding] = {}
        for name in self._names:
            if name in CHURN_METHODS:
                self._methods_by_name[name] = receiver if receiver and name == "ace" else name
            elif isinstance(plugin := get_plugin("churn_estimator", name), Observation):
                self._methods_by_name[name] = plugin
            else:
                self._bindings_by_name[name] = EstimatorBinding(name, plugin)
        if not self._methods_by_name:  # only to size the scans and to count the tags
            sizing_name = "ece" if reply == "bit" else "ace"
            self._methods_by_name[sizing_name] = sizing_name
        ranking = [*METHODS_BY_ACCURACY, *self._names]
        self._primary_name = (
            "ece" if reply == "bit" else min(self._methods_by_name, key=ranking.index)
        )
        self._primary_method = self._methods_by_name.get(self._primary_name, "ece")
        self._key_rng = create_stream(seed, "scan")
        self._key = self._draw_key() if key is None else key
        self._settings: ScanSettings | None = None  # of the next scan
        if frame is not None:
            self._settings = ScanSettings(frame, frame if observed is None else observed)
        self._mean_capture_rate = _INITIAL_CAPTURE_RATE
        self._previous_scan: Scan | None = None
        self._round_slot_counts: list[SlotCounts] = []

    def observe(self) -> ChurnObservation:
        """Scan the tags, and compare the scan with the previous one.

        Returns:
            The round's scans and slot counts and, from the second call on, each method's estimate.

        Raises:
            InputError: If `frame`, `observed`, `key`, `reply` or `capture` is invalid.
        """
        return run_to_completion(self.begin_observation())

    def begin_observation(self) -> Pausable[ChurnObservation]:
        """Begin `observe` without transmitting.

        Returns:
            A generator that yields whenever `runner` pauses, and returns the observation.
        """
        start_ns, self._round_slot_counts = self.reader.now_ns, []
        if self._settings is None:
            initial_count = _ROUGH_COUNT_MARGIN * (yield from self._estimate_rough_count())
            self._settings = self._create_selector(initial_count, None).select_for_new_key()
            if self.goal.is_explicit:
                self._runner.validate_air_time(self._settings.air_us)
        scans = [(yield from self._run_scan(self._settings, self._key, self._reply))]
        details = ScanDetailsJson(**_get_scan_parameters(scans[0]))

        churn = self._estimate_churn(self._previous_scan, scans[0]) if self._previous_scan else {}
        estimate = churn.get(self._primary_name)
        present_count = self._estimate_present_count(scans[0], estimate)
        if self._settings.requirement is not None and churn:
            details["promise"] = self._settings.requirement.to_json()
            if present_count is None:
                present_count = yield from self._estimate_rough_count()
            selector = self._create_selector(present_count, estimate)
            self._settings = selector.select_for_same_key(self._settings)
            if self._settings is None:
                self._settings, self._key = selector.select_for_new_key(), self._draw_key()
                scans.append((yield from self._run_scan(self._settings, self._key, self._reply)))
                details["changeover"] = _get_scan_parameters(scans[1])
        for name, binding in self._bindings_by_name.items():
            plugin_estimate = yield from binding.run_round(
                self._previous_scan, scans[0], self.goal.confidence, self._run_scan_request
            )
            if plugin_estimate is not None:
                churn[name] = plugin_estimate
        churn = {name: churn[name] for name in self._names if name in churn}
        self._previous_scan = scans[-1]
        slots = sum_slots(self._round_slot_counts, (self.reader.now_ns - start_ns) / 1e3)
        new_count = estimate.new if estimate else present_count
        return ChurnObservation(churn, slots, details, present_count, new_count, scans)

    @property
    def _capture_mode(self) -> CaptureMode:
        return resolve_capture_mode(self.reader, self._capture_setting)

    def _draw_key(self) -> int:
        return int(self._key_rng.integers(2**32))

    def _run_scan(self, settings: ScanSettings, key: int, reply: ScanReplyName) -> Pausable[Scan]:
        """Scan once, and add the slot counts to those of the round."""
        scan, slots = yield from self._runner.run_scan(
            settings.frame_size, settings.observed_count, key, reply
        )
        self._round_slot_counts.append(slots)
        return scan

    def _run_scan_request(self, request: ScanRequest) -> Pausable[Scan]:
        scan, slots = yield from self._runner.run_scan_request(request)
        self._round_slot_counts.append(slots)
        return scan

    def _estimate_rough_count(self) -> Pausable[float]:
        def observe_frame(frame_size: int, observed_count: int) -> Pausable[SlotCounts]:
            yield from self._run_scan(
                ScanSettings(frame_size, observed_count), self._draw_key(), "bit"
            )
            return self._round_slot_counts[-1]

        return estimate_rough_count(observe_frame)

    def _estimate_churn(self, earlier_scan: Scan, later_scan: Scan) -> dict[str, ChurnEstimate]:
        pairs, confidence = slot_pairs(earlier_scan, later_scan), self.goal.confidence
        return {
            name: estimate_churn(pairs, method, confidence=confidence, capture=self._capture_mode)
            for name, method in self._methods_by_name.items()
        }

    def _estimate_present_count(self, scan: Scan, estimate: ChurnEstimate | None) -> float | None:
        """Return the number of tags that replied in `scan`, or None if it is too uncertain."""
        if estimate is None or estimate.interval is None:
            # Wrongly recovered words would match themselves, which the model does not expect.
            scan = replace(scan, resolved_words=None)
            unchanged_pairs = slot_pairs(scan, scan)
            estimate = estimate_churn(
                unchanged_pairs, self._primary_method, capture=self._capture_mode
            )
        if estimate.interval is None or estimate.remaining is None or estimate.new is None:
            return None
        present_count = estimate.remaining + estimate.new
        upper_bound = estimate.interval["remaining"][1] + estimate.interval["new"][1]
        return present_count if upper_bound < 1.5 * present_count + 30 else None

    def _forecast_capture_rate(self, estimate: ChurnEstimate) -> float | None:
        """Average in the rate of `estimate`. Return the mean, or None if there is no capture."""
        if estimate.capture_rate is not None:
            rate_change = estimate.capture_rate - self._mean_capture_rate
            self._mean_capture_rate += _CAPTURE_RATE_SMOOTHING * rate_change
        elif self._capture_mode != "present" and not estimate.note:
            return None
        return round(self._mean_capture_rate, 1)  # so that scan sizes can be cached

    def _create_selector(
        self, present_count: float, estimate: ChurnEstimate | None
    ) -> ScanSelector:
        capture_rate = self._forecast_capture_rate(estimate or ChurnEstimate())
        link, limit_us = self.reader.link, _ROUND_BUDGET_FRACTION * self._runner.round_budget_us
        return ScanSelector(
            get_sizing_observation(
                self._primary_method, self._reply == "fingerprint", capture_rate
            ),
            compute_scan_costs(link, self._reply),
            forecast_churn(self.goal, present_count, estimate),
            compute_time_budget_us(self.goal, link, present_count, limit_us),
            math.inf if self.goal.is_explicit else limit_us,
        )


def _get_scan_parameters(scan: Scan) -> ScanParametersJson:
    return {"frame": scan.frame, "observed": scan.observed, "key": scan.seed}
