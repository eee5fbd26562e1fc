"""A Q policy with its own state: the Q algorithm, with a larger step after collisions."""

from typing import Any

import numba

from gen2emu.protocols import KEEP_Q, QPolicyPlugin, SlotOutcome, SlotReport, register_plugin
from gen2emu.scenarios import load, run


def choose_q(state: Any, slot: SlotReport) -> int:
    if slot.outcome == SlotOutcome.EMPTY:
        state.qfp = max(state.qfp - 0.1, 0.0)
    elif slot.outcome == SlotOutcome.COLLIDED:
        state.qfp = min(state.qfp + 0.2, 15.0)
    q = int(state.qfp + 0.5)
    return KEEP_Q if q == slot.q else q


def start_inventory(state: Any, q: int) -> int:
    state.qfp = float(q)
    return q


for name, function in [("plain", choose_q), ("compiled", numba.njit(choose_q))]:
    register_plugin("q_policy", name, QPolicyPlugin(function, {"qfp": 0.0}, start_inventory))

for name in ["q-algorithm", "plain", "compiled"]:
    result = run(load("warehouse", {"rounds": 1, "reader.q_estimator": name}))
    inventory = result.rounds[0]["inventory"]
    print(f"{name:12}{inventory['identified']} tags in {inventory['air_us'] / 1e6:.3f} s")
