"""Creates a reader, its inventory settings and its churn monitor from a scenario."""

from ...base.errors import InputError, suggest_name
from ...base.plugins import list_plugin_names
from ...estimators.churn import Observation
from ...reader.churn.flag_monitor import MarkMonitor
from ...reader.churn.frame_runner import FrameRunner
from ...reader.churn.monitor_base import ChurnMonitor
from ...reader.churn.scan_monitor import Monitor
from ...reader.inventory import Search
from ...reader.reader import BUILTIN_PROTOCOL, Reader
from ...reader.transceiver import Backend
from ..config.common import ReaderSection, Scenario
from ..config.types import normalize_key


def create_reader(scenario: Scenario, backend: Backend, reader_index: int = 0) -> Reader:
    """Create reader `reader_index` of `scenario` on `backend`."""
    settings = scenario.reader_sections[reader_index]
    reader = Reader(
        backend,
        settings.link,
        q_estimator=settings.q_estimator,
        initial_q=settings.initial_q,
        q_step=settings.q_step,
        compute_us=settings.compute_us,
        ack_delay_us=scenario.faults.ack_delay_us,
        silence_wait_us=scenario.faults.silence_wait_us,
        protocol=settings.effective_protocol,
        protocol_options=settings.get_protocol_options(settings.effective_protocol),
        seed=scenario.seed,
    )
    reader.set_reader_index(reader_index)
    return reader


def validate_protocol(settings: ReaderSection) -> None:
    """Raise InputError if the protocol of `settings` is unknown, or its options are invalid.

    This is not part of the schema, so that a stored run opens without its plug-in.
    """
    if settings.effective_protocol == BUILTIN_PROTOCOL and not settings.protocol_options:
        return
    from ...reader.protocol.runner import create_protocol, validate_search

    if settings.get_protocol_options(BUILTIN_PROTOCOL):
        raise InputError(f"the protocol {BUILTIN_PROTOCOL!r} has no options. Use [reader] itself.")
    if settings.effective_protocol != BUILTIN_PROTOCOL:
        options = settings.get_protocol_options(settings.effective_protocol)
        protocol = create_protocol(settings.effective_protocol, options)
        validate_search(settings.effective_protocol, protocol, create_search(settings))
    for key in settings.protocol_options.keys() - {normalize_key(settings.effective_protocol)}:
        names = {normalize_key(name): name for name in list_plugin_names("protocol")}
        if normalize_key(key) not in names:
            raise InputError(
                f"reader.protocol_options has a table {key!r}, but no protocol has that "
                f"name. {suggest_name(key, list(names.values()))}"
            )


def create_search(settings: ReaderSection) -> Search:
    """Convert a [reader] table to inventory settings."""
    return Search(
        session=settings.inventory_session,
        target=settings.target,
        reset=not settings.reads_tags_once,
        filters=settings.filters,
        access=settings.access,
        budget_s=settings.budget_s,
    )


def create_monitor(
    scenario: Scenario, reader: Reader, runner: FrameRunner | None = None
) -> ChurnMonitor | None:
    """Create the monitor that [churn] describes, or return None if it lists no estimator.

    `runner`, if given, fits the monitor's frames into a schedule.
    """
    churn = scenario.churn
    receiver = _calibrate_receiver(scenario)
    if not churn.estimators:
        return None
    if churn.uses_marks:
        return MarkMonitor(
            reader,
            churn.session,
            goal=churn.goal,
            capture=churn.capture,
            persistence_s=churn.persistence_s,
            runner=runner,
        )
    return Monitor(
        reader,
        churn.estimators,
        goal=churn.goal,
        frame=churn.frame,
        observed=churn.observed,
        key=churn.key,
        reply="bit" if churn.reply_bits == 1 else "fingerprint" if churn.fingerprints else "rn16",
        capture=churn.capture,
        receiver=receiver,
        seed=scenario.seed,
        runner=runner,
    )


def _calibrate_receiver(scenario: Scenario) -> Observation | None:
    """Return the observation model of the counting IQ receiver, if the scenario enables it."""
    iq, chip, link = scenario.iq, scenario.chip, scenario.reader.link
    if not (iq and iq.count):
        return None
    from .iq_backend import calibrate_observation

    variations = (chip.clock_variation, chip.t1_variation)
    return calibrate_observation(
        link, iq.create_channel(link), variations, iq.calibration, scenario.churn.fingerprints
    )
