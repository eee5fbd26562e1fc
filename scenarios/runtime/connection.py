"""Connects a reader to a tag process."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack

from ...base.errors import InputError
from ...reader.backends.remote import Remote
from ...transport.client import TransportClient
from ...transport.endpoints import CONNECT_TIMEOUT_S
from ..config.common import Scenario
from ..worlds.control import ControlChannel

_SECOND_CONNECTION_TIMEOUT_S = 3


def connect_to_tags(
    stack: ExitStack,
    scenario: Scenario,
    endpoint: str,
    reader_index: int,
    timeout_s: float = CONNECT_TIMEOUT_S,
    is_peer_starting: Callable[[], bool] | None = None,
    has_heartbeat: bool = True,
) -> tuple[Remote, ControlChannel]:
    """Open a reader's backend and a control channel at `endpoint`; `stack` closes both.

    The processes that one run starts use no heartbeat, because it would time out while the run is
    suspended. `ChildProcess` supervises them instead.

    Raises:
        InputError: The tag process runs a different scenario.
        PeerLostError: No tag process accepts the connection within `timeout_s`.
    """
    client = TransportClient(
        endpoint,
        {"role": "control", "reader": reader_index},
        timeout_s,
        is_peer_starting,
        has_heartbeat,
    )
    stack.enter_context(client)
    peer_digests = client.handshake_response.get("scenario", {})
    digests = scenario.compute_world_digests()
    if differing_keys := [key for key in digests if peer_digests.get(key) != digests[key]]:
        raise InputError(
            f"the tag process at {endpoint} and this reader differ in "
            f"{' and '.join(differing_keys)}. Give both the same scenario, `seed` and `settings`."
        )
    backend = Remote(
        endpoint, reader_index, _SECOND_CONNECTION_TIMEOUT_S, has_heartbeat=has_heartbeat
    )
    stack.enter_context(backend).defer_carrier_commands()

    def exchange_control_message(request: Mapping[str, object]) -> Mapping[str, object]:
        backend.flush_commands()
        return client.exchange_json(request)

    return backend, ControlChannel(exchange_control_message)
