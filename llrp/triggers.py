"""Start and stop triggers: their validation, and the times at which they fire."""

from dataclasses import dataclass
from typing import Any, Self

from llrpkit.protocol import enums, params

from ..base.constants import INFINITE_TIME_NS
from ..device.inventory_task import StopLimits
from ..device.virtual_reader import GPI_PORTS
from ..scenarios.config.serve import GpiEdge
from .status_errors import require_trigger_value, validate_choice

NS_PER_MS = 1_000_000
StartType = enums.ROSpecStartTriggerType
_StopType = enums.AISpecStopTriggerType  # an ROSpec's stop types are the first three of these
_ObservationType = enums.TagObservationTriggerType


def _to_duration_ns(duration_ms: int) -> int:
    """Convert to at least 1 ms, so that time advances even if a spec restarts as it ends."""
    return max(duration_ms, 1) * NS_PER_MS


def is_gpi_triggered(gpi: params.GPITriggerValue | None, edge: GpiEdge) -> bool:
    return gpi is not None and (gpi.gpi_port_num, gpi.gpi_event) == (edge.port, edge.is_high)


def get_start_gpi(rospec: params.ROSpec) -> params.GPITriggerValue | None:
    """Return the GPI condition that starts `rospec`, or None for another type of trigger."""
    start = rospec.ro_boundary_spec.ro_spec_start_trigger
    return start.gpi_trigger_value if start.ro_spec_start_trigger_type == StartType.GPI else None


def validate_start_trigger(start: params.ROSpecStartTrigger) -> None:
    if start.ro_spec_start_trigger_type == StartType.Periodic:
        require_trigger_value(start, start.periodic_trigger_value, params.PeriodicTriggerValue)
    elif start.ro_spec_start_trigger_type == StartType.GPI:
        _validate_gpi_trigger(start)


def _validate_gpi_trigger(trigger: Any) -> None:
    require_trigger_value(trigger, trigger.gpi_trigger_value, params.GPITriggerValue)
    validate_choice(trigger.gpi_trigger_value, "gpi_port_num", GPI_PORTS, "GPI ports")


def compute_first_start_ns(
    periodic: params.PeriodicTriggerValue, now_ns: int, epoch_us: int
) -> int:
    """Return the first start from `now_ns` on. A single start in the past is due at `now_ns`."""
    timestamp = periodic.utc_timestamp
    reference_ns = 1000 * (timestamp.microseconds - epoch_us) if timestamp else now_ns
    first_ns = reference_ns + periodic.offset * NS_PER_MS
    if first_ns >= now_ns:
        return min(first_ns, INFINITE_TIME_NS)
    return now_ns + (first_ns - now_ns) % (periodic.period * NS_PER_MS or 1)


def compute_next_start_ns(periodic: params.PeriodicTriggerValue, due_ns: int, now_ns: int) -> int:
    """Return the first start after `now_ns` of a trigger that was due at `due_ns`."""
    period_ns = periodic.period * NS_PER_MS
    return now_ns + period_ns - (now_ns - due_ns) % period_ns if period_ns else INFINITE_TIME_NS


@dataclass
class StopTrigger:
    """The stop conditions of a started ROSpec or AISpec. Creating one validates its trigger."""

    end_ns: int = INFINITE_TIME_NS
    gpi: params.GPITriggerValue | None = None
    limits: StopLimits = StopLimits()  # noqa: RUF009 (a NamedTuple is immutable)

    @classmethod
    def from_rospec(cls, rospec: params.ROSpec, start_ns: int) -> Self:
        stop = rospec.ro_boundary_spec.ro_spec_stop_trigger
        stop_type, duration_ms = stop.ro_spec_stop_trigger_type, stop.duration_trigger_value
        return cls._from_parameter(stop, stop_type, duration_ms, start_ns)

    @classmethod
    def from_aispec(cls, aispec: params.AISpec, start_ns: int) -> Self:
        stop = aispec.ai_spec_stop_trigger
        stop_type, duration_ms = stop.ai_spec_stop_trigger_type, stop.duration_trigger
        return cls._from_parameter(stop, stop_type, duration_ms, start_ns)

    @classmethod
    def _from_parameter(cls, stop: Any, stop_type: int, duration_ms: int, start_ns: int) -> Self:
        def compute_end_ns(timeout_ms: int) -> int:
            return start_ns + _to_duration_ns(timeout_ms) if timeout_ms else INFINITE_TIME_NS

        if stop_type == _StopType.Duration:
            return cls(start_ns + _to_duration_ns(duration_ms))
        if stop_type == _StopType.GPI_With_Timeout:
            _validate_gpi_trigger(stop)
            return cls(compute_end_ns(stop.gpi_trigger_value.timeout), gpi=stop.gpi_trigger_value)
        if stop_type == _StopType.Tag_Observation:
            observation = stop.tag_observation_trigger
            require_trigger_value(stop, observation, params.TagObservationTrigger)
            limits = _convert_observation_trigger(observation)
            return cls(compute_end_ns(observation.timeout), limits=limits)
        return cls()

    def handle_gpi_change(self, edge: GpiEdge) -> None:
        if is_gpi_triggered(self.gpi, edge):
            self.end_ns = edge.time_ns


def _convert_observation_trigger(trigger: params.TagObservationTrigger) -> StopLimits:
    if trigger.trigger_type == _ObservationType.Upon_Seeing_N_Tags_Or_Timeout:
        return StopLimits(max_read_count=trigger.number_of_tags or None)
    if trigger.trigger_type == _ObservationType.N_Attempts_To_See_All_Tags_In_FOV_Or_Timeout:
        return StopLimits(max_cycle_count=trigger.number_of_attempts or None)
    return StopLimits(new_tag_timeout_ns=_to_duration_ns(trigger.t))
