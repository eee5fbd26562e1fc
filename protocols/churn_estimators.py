"""The churn estimator interface, which `reader/` implements."""

from ..estimators.churn import ChurnEstimate, Scan
from ..reader.churn.estimator_plugin import ChurnEstimator
from ..reader.churn.frame_runner import ScanRequest

__all__ = ["ChurnEstimate", "ChurnEstimator", "Scan", "ScanRequest"]
