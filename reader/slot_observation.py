"""Runs the slots of a frame in which no tag is acknowledged."""

import numpy as np
from numpy.typing import NDArray

from ..phy.command_encoder import PackedCommand
from .state import MacPhase
from .transceiver import Transceiver

_LISTEN_PHASE = MacPhase.LISTEN.value


def reserve_slot_replies(transceiver: Transceiver, slot_count: int) -> None:
    """Enlarge `mac.slot_replies` if it has fewer than `slot_count` entries."""
    if slot_count > transceiver.mac.slot_replies.size:
        transceiver.mac = transceiver.mac._replace(slot_replies=np.empty(slot_count, np.int32))


def observe_slots(
    transceiver: Transceiver, command: PackedCommand, session: int, slot_count: int
) -> NDArray[np.int32]:
    """Send `command` and then QueryReps. Return a view of the `slot_count` replies."""
    reserve_slot_replies(transceiver, slot_count)
    state = transceiver.state_views
    state.slot_counts[0] = state.slot_counts[1] = state.slot_counts[2] = 0
    state.session[0], state.remaining_slot_count[0] = session, slot_count
    transceiver.transmit_command(command, _LISTEN_PHASE)
    return transceiver.mac.slot_replies[:slot_count]
