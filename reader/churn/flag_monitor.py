"""Monitor the churn of unmodified tags with only Select, Query and QueryRep."""

import math

from ...base.constants import MAX_Q
from ...base.errors import InputError
from ...estimators.churn import ChurnEstimate
from ...estimators.churn.estimate import CaptureMode
from ...estimators.churn.forecast import Goal, forecast_churn
from ...estimators.churn.marking import (
    TagCountEstimate,
    estimate_churn_from_marks,
    estimate_partitioned_count,
    size_marking_frames,
)
from ...estimators.churn.observation import get_observation
from ...estimators.churn.sizing import AccuracyRequirement, ScanSize
from ..filters import CLEAR_ELSE_SET, Filter
from ..reader import Reader
from ..results import SlotCounts
from .frame_runner import FrameRunner, MarkFrame, Pausable, run_to_completion
from .monitor_base import (
    ChurnObservation,
    ScanDetailsJson,
    estimate_rough_count,
    resolve_capture_mode,
    sum_slots,
)
from .planning import compute_frame_costs
from .scan_sizing import compute_time_budget_us, fit_to_time_budget

MARKS_METHOD = "marks"
DEFAULT_PERSISTENCE_S = 2.0  # Gen2's minimum persistence of the S2 and S3 flags without power

_UNMARKED, _MARKED = 0, 1  # the flag values A and B
_MAX_LOAD = 4  # tags per slot; no frame is planned for more
_ROUND_BUDGET_FRACTION = 0.8  # the frames can be longer than expected
# A frame above the runner's `max_q` is split into partitions by TID suffix. The observed slots are
# spread over several, so that a pattern in the departing serial numbers cannot bias the count.
_MAX_SPREAD_PARTITIONS = 32
_MIN_SLOTS_PER_PARTITION = 128
_EXPIRED_REASON = (
    "the carrier was off for longer than the tags' flags are known to last (persistence_s)"
)
_SATURATED_REASON = "saturated: no frame had enough slots free of collisions to count the tags"


class MarkMonitor:
    """Estimates the churn between calls to `observe` from a session flag, with standard commands.

    Args:
        reader: The reader that sends the commands.
        session: The session whose flag marks the tags, 2 or 3. No inventory, of this reader or
            another, may use it.
        goal: The accuracy to size the frames for. The default is `Goal()`.
        capture: "present", "absent", or "detect" to test for capture.
        persistence_s: The time in seconds for which an unpowered tag keeps its flag. A round has
            no estimate if the carrier was off for longer.
        runner: Transmits the frames within a schedule. By default they are not interrupted.

    Raises:
        InputError: If `session` is not 2 or 3.
    """

    def __init__(
        self,
        reader: Reader,
        session: int = 3,
        *,
        goal: Goal | None = None,
        capture: CaptureMode = "detect",
        persistence_s: float = DEFAULT_PERSISTENCE_S,
        runner: FrameRunner | None = None,
    ) -> None:
        if session not in (2, 3):
            raise InputError(
                f"the flag of session {session} does not persist long enough to mark. Use 2 or 3."
            )
        self.reader, self.session, self.goal = reader, session, goal or Goal()
        self._capture_setting: CaptureMode = capture
        self._persistence_s, self._runner = persistence_s, runner or FrameRunner(reader)
        self._mark_filter = Filter("", action=CLEAR_ELSE_SET, target="s2" if session == 2 else "s3")
        self._is_first_round = True
        # The time of the latest marking Select, and its delay from the count of unmarked tags.
        self._marked_ns = self._mark_delay_ns = 0
        self._marked_total: TagCountEstimate | None = None
        self._last_estimate: ChurnEstimate | None = None
        self._round_slot_counts: list[SlotCounts] = []

    def observe(self) -> ChurnObservation:
        """Count the marked and the unmarked tags, then mark every tag.

        Returns:
            The round's slot counts and, from the second call on, its estimate under "marks".
        """
        return run_to_completion(self.begin_observation())

    def begin_observation(self) -> Pausable[ChurnObservation]:
        """Begin `observe` without transmitting.

        Returns:
            A generator that yields whenever `runner` pauses, and returns the observation.
        """
        start_ns, self._round_slot_counts = self.reader.now_ns, []
        have_marks_expired = self.reader.max_carrier_off_ns > self._persistence_s * 1e9
        self.reader.max_carrier_off_ns = 0
        previous_total, details = self._marked_total, ScanDetailsJson()
        if previous_total is None or have_marks_expired:
            yield from self._runner.send_select(self._mark_filter)
            self._marked_ns, self._mark_delay_ns = self.reader.now_ns, 0
            total = new = yield from self._count_unknown_population(_MARKED)
            estimate = ChurnEstimate(
                reason=_EXPIRED_REASON if previous_total else _SATURATED_REASON
            )
        else:
            sizes, requirement = self._plan_frames(previous_total.tag_count, self._last_estimate)
            # Count the unmarked tags last, so that few can arrive uncounted before the Select.
            marked = yield from self._count_with_retry(_MARKED, sizes[0])
            count_ns = self.reader.now_ns
            new = yield from self._count_with_retry(_UNMARKED, sizes[1])
            yield from self._runner.send_select(self._mark_filter)
            total, estimate = None, ChurnEstimate(reason=_SATURATED_REASON)
            if marked is not None and new is not None:
                total = marked.add_estimate(new)
                # Tags that arrived during the previous delay were marked without being counted.
                delay_fraction = self._mark_delay_ns / (count_ns - self._marked_ns)
                margin = new.tag_count * delay_fraction * self._runner.has_continuous_arrivals
                estimate = estimate_churn_from_marks(
                    previous_total,
                    marked._replace(lower_margin=marked.lower_margin + margin),
                    new._replace(upper_margin=new.upper_margin + margin),
                )
            self._marked_ns, self._mark_delay_ns = self.reader.now_ns, self.reader.now_ns - count_ns
            details["promise"] = requirement.to_json()
        churn = {} if self._is_first_round else {MARKS_METHOD: estimate}
        self._is_first_round, self._marked_total, self._last_estimate = False, total, estimate
        slots = sum_slots(self._round_slot_counts, (self.reader.now_ns - start_ns) / 1e3)
        return ChurnObservation(
            churn, slots, details, present=total and total.tag_count, new=new and new.tag_count
        )

    def _plan_frames(
        self, present_count: float, previous: ChurnEstimate | None
    ) -> tuple[tuple[ScanSize, ScanSize], AccuracyRequirement]:
        """Return the frames for the marked and the unmarked tags, and the accuracy they meet."""
        link, forecast = self.reader.link, forecast_churn(self.goal, present_count, previous)
        has_capture = resolve_capture_mode(self.reader, self._capture_setting) == "present"
        observation = get_observation("ece" if has_capture else "ace")
        costs = compute_frame_costs(link)

        def find_sizes(requirement: AccuracyRequirement) -> tuple[ScanSize, ScanSize] | None:
            # The departed count sets the precision. The other two take longest at their maximum.
            tag_counts = (forecast.get_worst_case_counts(requirement)[0], *forecast.max_counts[1:])
            return size_marking_frames(requirement, tag_counts, observation, costs)

        limit_us = _ROUND_BUDGET_FRACTION * self._runner.round_budget_us
        budget_us = compute_time_budget_us(self.goal, link, present_count, limit_us)
        sizes, requirement = fit_to_time_budget(forecast, budget_us, find_sizes)
        if self._is_first_round and self.goal.is_explicit:
            self._runner.validate_air_time(sizes[0].air_us + sizes[1].air_us)
        return sizes, requirement

    def _count_with_retry(self, flag: int, size: ScanSize) -> Pausable[TagCountEstimate | None]:
        """Count the tags with `flag`, and repeat with a new size if they overload the frame."""
        estimate = yield from self._count_tags(flag, size)
        if estimate is None or estimate.tag_count > _MAX_LOAD * size.frame_size:
            return (yield from self._count_unknown_population(flag))
        return estimate

    def _count_unknown_population(self, flag: int) -> Pausable[TagCountEstimate | None]:
        """Count the tags with `flag` in a frame that is sized from a rough count."""

        def observe_frame(frame_size: int, slot_count: int) -> Pausable[SlotCounts]:
            q, _ = self._split_frame(frame_size)
            slot_counts = yield from self._observe_partitions(
                flag, frame_size, slot_count, -(-slot_count >> q)
            )
            return sum_slots(slot_counts, 0)

        rough_count = yield from estimate_rough_count(observe_frame)
        (size, _), _ = self._plan_frames(rough_count, None)
        return (yield from self._count_tags(flag, size))

    def _count_tags(self, flag: int, size: ScanSize) -> Pausable[TagCountEstimate | None]:
        """Count the tags with `flag` in one frame of `size`. Return None if it is saturated."""
        q, suffix_bits = self._split_frame(size.frame_size)
        spread_count = min(
            1 << suffix_bits,
            _MAX_SPREAD_PARTITIONS,
            size.observed_count // _MIN_SLOTS_PER_PARTITION,
        )
        sampled_partition_count = max(spread_count, -(-size.observed_count >> q))
        slot_counts = yield from self._observe_partitions(
            flag, size.frame_size, size.observed_count, sampled_partition_count
        )
        scale = 1.0
        if q < MAX_Q and suffix_bits:
            # Short frames are pooled, because one alone may be saturated. Serial numbers fill the
            # partitions evenly, which leaves fewer slots empty than one long frame would have.
            scale = -(2.0**-q) / math.log1p(-(2.0**-q)) if q else 1.0
            slot_counts, q, suffix_bits = [sum_slots(slot_counts, 0)], q + suffix_bits, 0
        estimate = estimate_partitioned_count(
            [counts[:3] for counts in slot_counts],
            1 << q,
            1 << suffix_bits,
            self.goal.confidence,
            resolve_capture_mode(self.reader, self._capture_setting),
        )
        return estimate and estimate._replace(tag_count=scale * estimate.tag_count)

    def _observe_partitions(
        self, flag: int, frame_size: int, slot_count: int, partition_count: int
    ) -> Pausable[list[SlotCounts]]:
        """Observe `slot_count` slots for `flag`, divided evenly over the first partitions."""
        q, suffix_bits = self._split_frame(frame_size)
        slots_per_partition = -(-slot_count // partition_count)
        slot_counts = []
        for suffix in range(partition_count):
            frame = MarkFrame(
                self.session, flag, q, slots_per_partition, suffix, suffix_bits, partition_count
            )
            slot_counts.append((yield from self._runner.run_mark_frame(frame)))
        self._round_slot_counts += slot_counts
        return slot_counts

    def _split_frame(self, frame_size: int) -> tuple[int, int]:
        """Return the Q of each partition of `frame_size`, and the TID suffix length in bits."""
        exponent = frame_size.bit_length() - 1
        q = min(exponent, self._runner.max_q)
        return q, exponent - q
