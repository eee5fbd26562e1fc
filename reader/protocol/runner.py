"""Creates a reader protocol from its name and options, and runs it in place of an inventory."""

import inspect
import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from ...base.errors import InputError, suggest_name
from ...base.plugin_guard import PluginGuard
from ...base.plugins import PluginError, find_plugin_name, get_plugin
from ...base.rng import create_stream
from ..inventory import INCOMPLETE_MESSAGES, ReadCallback, Search
from ..q_policy.setup import QPolicyController
from ..results import Inventory, SlotCounts
from ..state import Mac, StopReason
from ..transceiver import Backend, Transceiver
from .protocol_reader import ProtocolReader, ReaderProtocol
from .replies import ProtocolStalled, TimeLimitReached
from .schedule import DwellSchedule
from .session import ProtocolSession


def create_protocol(name: str, options: Mapping[str, object]) -> ReaderProtocol:
    """Create an instance of the protocol `name`, or raise an InputError that names it."""
    protocol_class = get_plugin("protocol", name)
    name = find_plugin_name("protocol", name) or name
    if not (isinstance(protocol_class, type) and issubclass(protocol_class, ReaderProtocol)):
        raise PluginError("protocol", name, "is not a subclass of ReaderProtocol.")
    arguments = _validate_options(name, protocol_class, options) if options else {}
    with PluginGuard("protocol", name):
        return protocol_class(**arguments)


def _validate_options(
    name: str, protocol_class: type[ReaderProtocol], options: Mapping[str, object]
) -> dict[str, object]:
    """Convert `options` to the types that the parameters of `protocol_class` are annotated with."""
    from pydantic import TypeAdapter, ValidationError

    with PluginGuard("protocol", name):
        parameters = inspect.signature(protocol_class, eval_str=True).parameters
    arguments = {}
    for key, value in options.items():
        if key not in parameters:
            suggestion = suggest_name(key, parameters) if parameters else "It has none."
            raise InputError(f"the protocol {name!r} has no option {key!r}. {suggestion}")
        annotation = parameters[key].annotation
        adapter = TypeAdapter(Any if annotation is inspect.Parameter.empty else annotation)
        try:
            arguments[key] = adapter.validate_python(value)
        except ValidationError as error:
            rule = error.errors()[0]["msg"].removeprefix("Input ")
            raise InputError(
                f"the option {key} of the protocol {name!r} is {value!r}, but {rule}."
            ) from None
    return arguments


class _UnguardedBackend:
    """Suspends `guard` during each exchange, which another reader can block for long.

    Attributes:
        error: The exception that the backend raised, which is not the protocol's fault.
    """

    def __init__(self, backend: Backend, guard: PluginGuard) -> None:
        self._backend, self._guard = backend, guard
        self.carrier_ramp_ns = getattr(backend, "carrier_ramp_ns", 0)
        self.error: Exception | None = None

    def run_mac(self, mac: Mac) -> None:
        self._guard.__exit__(None, None, None)
        try:
            self._backend.run_mac(mac)
        except Exception as error:
            self.error = error
            raise _BackendFailure from None
        finally:
            self._guard.__enter__()


class _BackendFailure(BaseException):
    """Unwinds the protocol's code, which does not catch it, after an error of the backend."""


class ProtocolRunner:
    """The protocol of one reader.

    Attributes:
        protocol: The plug-in's instance.
        schedule: The dwells that limit it, on a site.
    """

    def __init__(
        self,
        transceiver: Transceiver,
        q_controller: QPolicyController,
        name: str,
        options: Mapping[str, object],
        seed: int,
    ) -> None:
        self.protocol = create_protocol(name, options)
        self.schedule: DwellSchedule | None = None
        self._transceiver, self._q_controller, self._seed = transceiver, q_controller, seed
        self._guard = PluginGuard("protocol", name, passthrough=(ProtocolStalled,))
        self._random: np.random.Generator | None = None

    def run_inventory(self, search: Search, on_reads: ReadCallback | None) -> Inventory:
        """Call the protocol's `run` once, within `search.budget_s`."""
        validate_search(self._guard.name, self.protocol, search)
        transceiver, start_ns = self._transceiver, self._transceiver.now_ns
        if self._random is None:
            reader_index = transceiver.state["command"]["reader"]
            self._random = create_stream(self._seed, f"protocol of reader {reader_index}")
        session = ProtocolSession(
            transceiver, self._q_controller, self._guard, search, self.schedule
        )
        reader = ProtocolReader(session, self._random, {})
        try:
            incomplete = self._call_protocol(reader)
            session.release_tag()
            if self.schedule and incomplete and transceiver.now_ns == start_ns:
                transceiver.advance_clock_to(session.deadline_ns)  # or it would be called forever
        finally:
            session.close()
        batches = session.collect_records()
        empty_count, single_count, collided_count = session.slot_counts
        air_us = (transceiver.now_ns - start_ns) / 1e3
        slot_counts = SlotCounts(empty_count, single_count, collided_count, air_us)
        inventory = Inventory(slot_counts, sum(map(len, batches)), incomplete)
        inventory.report = self._convert_report(reader.report)
        for records in batches:
            (on_reads or inventory.records.append)(records)
        return inventory

    def _call_protocol(self, reader: ProtocolReader) -> str | None:
        """Return the reason that the protocol did not complete, if any."""
        transceiver, backend = self._transceiver, self._transceiver.air
        transceiver.air = unguarded_backend = _UnguardedBackend(backend, self._guard)
        try:
            with self._guard:
                result = self.protocol.run(reader)
        except TimeLimitReached:
            return INCOMPLETE_MESSAGES[StopReason.DEADLINE]
        except ProtocolStalled as stall:
            return str(stall) or INCOMPLETE_MESSAGES[StopReason.STALLED]
        finally:
            transceiver.air = backend
            if unguarded_backend.error:
                raise unguarded_backend.error from unguarded_backend.error.__cause__
        if result is not None:
            raise self._guard.create_error(
                f"returned an object of type {type(result).__name__}, but `run` must return None. "
                "Store results in `reader.report`."
            )
        return None

    def _convert_report(self, report: object) -> dict[str, Any]:
        """Return a copy of `report` that has only JSON types."""
        if isinstance(report, dict) and not report:
            return {}
        try:
            return dict(json.loads(json.dumps(report, allow_nan=False, default=_convert_numpy)))
        except (TypeError, ValueError, RecursionError) as error:
            raise self._guard.create_error(f"has a report that is not JSON: {error}.") from None


def validate_search(name: str, protocol: ReaderProtocol, search: Search) -> None:
    """Raise InputError if `search` has a setting that only the built-in inventory implements."""
    settings = {
        "access": search.access,
        'target = "dual"': search.target == "dual",
        "max_reads": search.max_reads,
        "filters on SL": protocol.uses_sl and search.query_sel,
    }
    for setting, is_set in settings.items():
        if is_set:
            raise InputError(
                f'the protocol {name!r} does not support {setting}. Omit it, or use "aloha".'
            )


def _convert_numpy(value: object) -> object:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    raise TypeError(f"it contains an object of type {type(value).__name__}")
