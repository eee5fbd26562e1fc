"""Estimate the departed, remaining and new tags between two scans (Xiao et al., 2017)."""

from .estimate import (
    COUNT_NAMES,
    ChurnEstimate,
    ChurnEstimates,
    estimate_churn,
    estimate_churn_many,
)
from .forecast import Goal
from .observation import CHURN_METHODS, Observation
from .scans import Scan, ScanReplyName, SlotPairs, slot_pairs
from .union import merge_scans

__all__ = [
    "CHURN_METHODS",
    "COUNT_NAMES",
    "ChurnEstimate",
    "ChurnEstimates",
    "Goal",
    "Observation",
    "Scan",
    "ScanReplyName",
    "SlotPairs",
    "estimate_churn",
    "estimate_churn_many",
    "merge_scans",
    "slot_pairs",
]
