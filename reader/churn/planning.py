"""Compare the air time of scanning, marking and identifying, for a required churn accuracy."""

from dataclasses import asdict, dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from ...base.errors import InputError
from ...estimators.churn import COUNT_NAMES, ScanReplyName
from ...estimators.churn.bounds import validate_tag_counts
from ...estimators.churn.marking import size_marking_frames
from ...estimators.churn.observation import ChurnMethod, get_observation, get_sizing_observation
from ...estimators.churn.scans import MAX_OBSERVED_SLOTS
from ...estimators.churn.sizing import AccuracyRequirement, ScanSizer, SlotCosts
from ...phy.command_fields import MIN_COMMAND_LENGTHS
from ...phy.commands import CommandKind
from ...phy.link_profiles import resolve_link
from ...phy.timing import Link


@dataclass(frozen=True)
class ScanPlan:
    """The fastest seeded scan that meets an accuracy requirement. Air times are per round.

    Attributes:
        frame: The frame size f, in slots.
        observed: The number of observed slots f′.
        air_us: The scan's expected air time, in microseconds.
        reply: The tags' reply type: "bit", "rn16" or "fingerprint".
        allowed_error: The absolute error allowed on each count in tags, by count name.
        limited_by: The name of the count that determines the size.
        marking_us: The air time in microseconds of the same accuracy on unmodified tags, or None
            if marking cannot reach it.
        identify_us: The air time in microseconds to read every EPC with the optimal Q.
    """

    frame: int
    observed: int
    air_us: float
    reply: ScanReplyName
    allowed_error: dict[str, float]
    limited_by: str
    marking_us: float | None
    identify_us: float

    @property
    def identification_is_quicker(self) -> bool:
        """True if reading every EPC takes less air time than the scan."""
        return self.identify_us < self.air_us

    @property
    def exceeds_reader(self) -> bool:
        """True if `observed` is more than `Reader.scan` or a scenario accepts."""
        return self.observed > MAX_OBSERVED_SLOTS

    def to_json(self) -> dict[str, Any]:
        """Convert the plan to the form that `gen2emu plan --json` prints.

        Returns:
            A dictionary of the attributes and the two properties.
        """
        return asdict(self) | {
            "identification_is_quicker": self.identification_is_quicker,
            "exceeds_reader": self.exceeds_reader,
        }


def plan_scan(
    departed: float,
    remaining: float,
    new: float,
    error: float = 0.1,
    *,
    confidence: float = 0.95,
    tolerance: float = 1.0,
    method: ChurnMethod = "ace",
    fingerprints: bool = False,
    capture_rate: float | None = None,
    link: str | Link = "nominal",
    compiled: bool = True,
) -> ScanPlan:
    """Choose the frame size f and observed slot count f′ that meet an accuracy in minimum air time.

    Args:
        departed: The expected number of departed tags.
        remaining: The expected number of remaining tags.
        new: The expected number of new tags.
        error: The relative error allowed on each count, between 0 and 1.
        confidence: The probability that a count is within the allowed error.
        tolerance: An absolute error in tags that is always allowed.
        method: "ece", "cce", "ace" or a receiver's `Observation`.
        fingerprints: True if the tags reply with fingerprints. Requires "ace".
        capture_rate: The expected fraction of two-tag collisions that are captured, 0 to 1, if the
            estimate will fit capture. None is an ideal receiver, estimated with capture "absent".
        link: A `Link`, or a name in `LINKS`.
        compiled: If False, run without importing numba, which is faster for one plan.

    Returns:
        The scan size, with the air times of scanning, marking and identification.

    Raises:
        InputError: If an argument is invalid, or if no frame lets `method` reach the accuracy.
    """
    tag_counts = validate_tag_counts((departed, remaining, new))
    requirement = AccuracyRequirement(error, confidence, tolerance)
    observation = get_observation(method, fingerprints)
    if fingerprints and observation.reply != "fingerprint":
        raise InputError(
            'only ACE can use fingerprints. Pass `method="ace"`, or omit `fingerprints`.'
        )
    if capture_rate is not None and not 0 <= capture_rate <= 1:
        raise InputError(
            f"`capture_rate` is {capture_rate:g}, but must be 0 to 1. For 50%, give 0.5."
        )
    link, reply = resolve_link(link), observation.reply
    costs = compute_scan_costs(link, reply)
    observation = get_sizing_observation(method, fingerprints, capture_rate)
    sizer = ScanSizer.from_requirement(requirement, observation, costs, tag_counts, compiled)
    hint = "Increase `error` or `tolerance`."
    if observation.name == "cce":
        sizer = replace(sizer, min_tag_counts=tag_counts)
        hint = "It counts only collisions, so both scans need many tags. Choose ace or ece."
    size = sizer.find_optimal_size()
    if size is None:
        raise InputError(f"no frame lets {observation.name.upper()} reach that accuracy. {hint}")
    required_slots = sizer.compute_required_slots(np.array([float(size.frame_size)]))[0]
    allowed_errors = requirement.compute_allowed_errors(tag_counts).round(2).tolist()

    # Under capture, a single frame's count comes from its empty slots.
    needs_ece = observation.name == "ece" or capture_rate is not None
    marking_observation = get_observation("ece" if needs_ece else "ace")
    marking_sizes = size_marking_frames(
        requirement, tag_counts.tolist(), marking_observation, compute_frame_costs(link), compiled
    )
    marking_us = None
    if marking_sizes is not None:
        select_us = _compute_command_us(link, CommandKind.SELECT)
        marking_us = round(marking_sizes[0].air_us + marking_sizes[1].air_us + select_us)
    query_us = _compute_command_us(link, CommandKind.QUERY)
    return ScanPlan(
        frame=size.frame_size,
        observed=size.observed_count,
        air_us=round(size.air_us),
        reply=reply,
        allowed_error=dict(zip(COUNT_NAMES, allowed_errors, strict=True)),
        limited_by=COUNT_NAMES[int(required_slots.argmax())],
        marking_us=marking_us,
        identify_us=round(query_us + (remaining + new) * compute_read_time_us(link)),
    )


@lru_cache(maxsize=64)
def compute_scan_costs(link: Link, reply: ScanReplyName) -> SlotCosts:
    """Return the slot and command times of a seeded scan with `reply` on `link`."""
    busy_us = link.slot_us(1 if reply == "bit" else 16)
    return SlotCosts(link.slot_us(0), busy_us, _compute_command_us(link, CommandKind.SCAN))


def compute_frame_costs(link: Link) -> SlotCosts:
    """Return the slot and command times of a standard frame without ACKs on `link`."""
    return SlotCosts(
        link.slot_us(0), link.slot_us(16), _compute_command_us(link, CommandKind.QUERY)
    )


def _compute_command_us(link: Link, kind: CommandKind) -> float:
    """Return the duration of the shortest command of `kind`, assuming that half its bits are 1."""
    bit_count = int(MIN_COMMAND_LENGTHS[kind])
    return link.command_us(bit_count, bit_count / 2, preamble=kind != CommandKind.SELECT)


@lru_cache(maxsize=64)
def compute_read_time_us(link: Link) -> float:
    """Return the air time per identified tag on `link`, at the optimal load."""
    loads = np.linspace(0.3, 1.2, 19)
    slot_us = link.slot_us(16) + (link.slot_us(0) - link.slot_us(16)) * np.exp(-loads)
    return float(np.min(slot_us / (loads * np.exp(-loads)))) + link.compute_ack_exchange_us()
