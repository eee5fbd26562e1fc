"""A churn estimator that counts empty slots, scored beside ACE and ACOS."""

import numpy as np

from gen2emu.protocols import ChurnEstimate, Scan, register_plugin
from gen2emu.scenarios import load, run


def estimate_from_empty_slots(earlier: Scan, later: Scan, confidence: float) -> ChurnEstimate:
    slot_count = min(earlier.observed, later.observed)
    was_empty, is_empty = earlier.states[:slot_count] == 0, later.states[:slot_count] == 0
    if not (was_empty & is_empty).any():
        return ChurnEstimate(reason="no slot is empty in both scans")
    earlier_count, later_count, union_count = (
        -later.frame * np.log(mask.mean()) for mask in (was_empty, is_empty, was_empty & is_empty)
    )
    departed, new = union_count - later_count, union_count - earlier_count
    return ChurnEstimate(departed, union_count - departed - new, new)


register_plugin("churn_estimator", "empty-slots", estimate_from_empty_slots)
result = run(load("warehouse", {"rounds": 3, "churn.estimators": ["ace", "acos", "empty-slots"]}))
for report in result.rounds[1:]:
    estimates = {name: estimate["departed"] for name, estimate in report["churn"].items()}
    print(f"{report['truth']['departed']} departed; estimates: {estimates}")
