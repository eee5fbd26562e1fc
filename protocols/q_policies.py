"""The Q policy interface, which `reader/` implements."""

from ..estimators.frame_size import compute_next_q
from ..reader.q_policy.plugin import QPolicyPlugin, SlotReport
from ..reader.state import KEEP_Q

__all__ = ["KEEP_Q", "QPolicyPlugin", "SlotReport", "compute_next_q"]
