"""The durations that a site's reader must fit into its windows and dwells, and their validation."""

import math

from ...base.errors import InputError
from ...reader.antenna_scheduler import MIN_INVENTORY_NS, SWITCH_NS
from ...reader.worst_case_timing import TagLimits, WorstCaseTiming
from ..config.site import Site

_TID_WORD_COUNT = 6
# Marks are counted in frames of at most this duration, so that few tags move during one.
_MAX_MARK_FRAME_NS = 100_000_000


class SiteTiming:
    """The schedule of reader `reader_index` of `site`. Durations are in nanoseconds.

    Attributes:
        worst_case: Upper bounds on the reader's exchanges.
        window_s: The part of each round in which the reader transmits.
        guard_ns: The longest time that an inventory can continue after its deadline.
        scan_share_ns: The time at the start of each window in which the reader may scan.
    """

    def __init__(self, site: Site, reader_index: int) -> None:
        self._site = site
        self._settings = settings = site.readers[reader_index]
        self._antennas = site.get_reader_antennas(reader_index)
        self.worst_case = WorstCaseTiming(settings.link, site.faults.silence_wait_us)
        self.window_s = settings.window_s or (0, site.round_s)
        self._window_ns = round((self.window_s[1] - self.window_s[0]) * 1e9)
        self._has_inventories = settings.identify != "none"
        self._scan_share = settings.scan_share if self._has_inventories else 1
        self.scan_share_ns = round(self._scan_share * self._window_ns)
        self.guard_ns = self._compute_guard_ns() if self._has_inventories else 0
        # The only antenna of a reader transmits continuously, so its dwell is no limit.
        self._dwells_ns = {"hop_s": settings.plan.compute_dwell_ns(settings.hop_s)} | {
            f"the dwell_s of {antenna.name!r}": round(antenna.dwell_s * 1e9)
            for antenna in self._antennas
            if len(self._antennas) > 1
        }

    @property
    def scan_budget_us(self) -> float:
        """The air time of one round's scans on each antenna, without switching and resuming."""
        plan, antenna_count = self._settings.plan, len(self._antennas)
        overhead_ns = SWITCH_NS + self._segment_start_ns
        efficiency = 1 - overhead_ns / min(*self._dwells_ns.values(), self._max_segment_ns)
        off_time_ns = plan.off_time_s * 1e9 * (len(plan.channels_khz) == 1)
        available_ns = max(self.scan_share_ns - off_time_ns, self.scan_share_ns / 2)
        budget_ns = available_ns * max(efficiency, 0) / antenna_count - overhead_ns
        return max(budget_ns, self.worst_case.slot_ns) / 1e3

    @property
    def max_reservation_ns(self) -> int:
        """The longest uninterrupted transmission that a protocol can count on in every round."""
        limit_ns = min(*self._dwells_ns.values(), self._window_ns // 2) - SWITCH_NS
        return max(limit_ns, self.guard_ns + MIN_INVENTORY_NS)

    @property
    def max_mark_q(self) -> int:
        """The largest Q of a standard frame that fits into a dwell, which it cannot outlast."""
        limit_ns = min(*self._dwells_ns.values(), self.scan_share_ns // 2, _MAX_MARK_FRAME_NS)
        slot_count = 1 + (limit_ns - SWITCH_NS - self._segment_start_ns) // self.worst_case.slot_ns
        return max(slot_count, 1).bit_length() - 1

    def validate_settings(self) -> None:
        """Raise InputError if the scenario's numbers leave no schedule that the reader can keep."""
        settings, churn, timing = self._settings, self._site.churn, self.worst_case
        limits_ns = self._dwells_ns | ({"window_s": self._window_ns} if settings.window_s else {})
        if self._has_inventories:
            read_ns = timing.compute_selects_ns(settings.filters) + self.guard_ns + MIN_INVENTORY_NS
            activity = "reading and accessing one tag" if settings.access else "reading one tag"
            self._validate_limits(activity, read_ns, limits_ns)
        if not churn.estimators:
            return
        share_name = "window_s" if settings.window_s else "round_s"
        if self._has_inventories:
            share_name = f"scan_share times {share_name}"
        limits_ns = self._dwells_ns | {share_name: self.scan_share_ns}
        self._validate_limits("scanning one slot", self._segment_start_ns, limits_ns)
        if churn.uses_marks:
            self._validate_mark_persistence()
            self._validate_mark_ownership()
        if churn.frame:
            self._validate_fixed_scan(churn.observed or churn.frame)

    @property
    def _segment_start_ns(self) -> int:
        """The commands that start or resume a scan, and their slot."""
        timing = self.worst_case
        if self._site.churn.uses_marks:
            return timing.compute_selects_ns() + timing.query_ns
        return timing.scan_start_ns

    @property
    def _max_segment_ns(self) -> float:
        if not self._site.churn.uses_marks:
            return math.inf
        return SWITCH_NS + self._segment_start_ns + (self.worst_case.slot_ns << self.max_mark_q)

    def _compute_guard_ns(self) -> int:
        site, settings, timing = self._site, self._settings, self.worst_case
        epc_lengths = (len(epc) for group in site.groups for epc in group.epcs)
        epc_word_count = max(site.chip.epc_words, max(epc_lengths, default=0) // 4)
        tag_limits = TagLimits(
            epc_word_count,
            max(site.chip.user_words, epc_word_count + 2, _TID_WORD_COUNT),
            round(site.chip.write_ms * 1e6),
        )
        read_ns = timing.compute_read_ns(settings.access, tag_limits)
        # A poll sends its Selects and a Query for each target without checking the deadline.
        poll_ns = timing.compute_selects_ns(settings.filters) + timing.query_ns
        delay_ns = round((settings.compute_us + site.faults.ack_delay_us) * 1e3)
        return timing.query_ns + max(read_ns, poll_ns) + delay_ns

    def _validate_limits(self, activity: str, duration_ns: int, limits_ns: dict[str, int]) -> None:
        required_ns = SWITCH_NS + duration_ns
        for name, limit_ns in limits_ns.items():
            if required_ns > limit_ns:
                raise InputError(
                    f"{self._settings.name!r} needs up to {required_ns / 1e9:.3g} s for switching "
                    f"its carrier on and {activity}, but {name} is {limit_ns / 1e9:.3g} s. "
                    "Raise that, or use a faster link."
                )

    def _validate_mark_persistence(self) -> None:
        site = self._site
        gap_ns = round(site.round_s * 1e9) - self._window_ns
        off_s = (gap_ns + self.guard_ns + SWITCH_NS + MIN_INVENTORY_NS) / 1e9
        if gap_ns > 0 and off_s > site.churn.persistence_s:
            raise InputError(
                f"the carrier of {self._settings.name!r} is off for up to {off_s:.4g} s between "
                f"windows, but marks last {site.churn.persistence_s:g} s without power. Lengthen "
                "window_s, or raise churn.persistence_s if the tags' flags last longer."
            )

    def _validate_mark_ownership(self) -> None:
        """Reject marks where one reader could mark a new tag before another has counted it."""
        site = self._site
        has_arrivals = any(event.kind == "arrival" for event in site.events) or any(
            group.arrive_s for group in site.groups
        )
        has_motion = any(item.path for item in (*site.groups, *site.antennas))
        if len(site.readers) > 1 and (has_arrivals or has_motion):
            raise InputError(
                "all readers mark tags in churn.session, so one would count as remaining a tag "
                "that is new to it and that another has marked. Use one reader, or choose "
                "another estimator."
            )

    def _validate_fixed_scan(self, slot_count: int) -> None:
        """Reject a scan that the run has no time to repeat, even if every slot is empty."""
        site = self._site
        min_ns = slot_count * len(self._antennas) * self._settings.link.slot_us(0) * 1e3
        round_count = min(site.rounds, 2) * math.ceil(min_ns / self.scan_share_ns)
        if round_count > site.rounds:
            raise InputError(
                f"a scan of {slot_count:,} slots takes {self._settings.name!r} at least "
                f"{min_ns / 1e9:.3g} s, and it may scan for {self.scan_share_ns / 1e9:.3g} s per "
                f"round, so the run needs at least {round_count:,} rounds but has {site.rounds:,}. "
                "Lower churn.frame or churn.observed, or raise duration_s or reader.scan_share."
            )
