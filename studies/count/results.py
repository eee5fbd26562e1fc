"""The JSON form of the count study's results."""

from typing import TypedDict


class ModelScores(TypedDict):
    """One estimator's scores. All but the held-out scores are exact expectations."""

    accuracy: float
    mae: float
    held_out_accuracy: float
    held_out_mae: float
    error_shares: list[float]  # the fraction of frames with an absolute error of 0, 1, 2, … tags
    throughput: list[float]  # of the next frame, for 2, 3, … 4L tags in this one


class LimitScores(TypedDict):
    """The optimal scores, and the throughput of a reader that knows the tag count."""

    accuracy: float
    mae: float
    throughput: list[float]


class FrameSizeResult(TypedDict):
    """The results for frames of `slots` slots, from a dataset of `frames` frames."""

    slots: int
    frames: int
    limit: LimitScores
    published: dict[str, dict[str, float]]  # by table name, then by model name
    models: dict[str, ModelScores]


class ThroughputSummary(TypedDict):
    """The fraction of single slots in the frame after one of 256 slots, over 2 to 1,024 tags."""

    mean: float
    min: float
    published: float | None


class CountStudyResults(TypedDict):
    """The content of the study's results.json."""

    frame_sizes: list[FrameSizeResult]
    throughput_check: dict[str, ThroughputSummary]  # by model name, and "limit"
