"""Print the results of the paper reproductions beside the published values."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Literal

from .console import print_table

if TYPE_CHECKING:
    from ...studies.churn.runner import ChurnStudyResults
    from ...studies.count.results import CountStudyResults

_MODEL_LABELS = {"network": "Network", "forest": "Forest", "ilcm": "ILCM"}
_QUANTIZATION_LABELS = {"network": "Network", "network_int8": "8-bit network"}


def print_churn_study(results: "ChurnStudyResults") -> None:
    """Print each claim of Xiao et al. with its measured value."""
    rows = [
        [
            figure["name"],
            claim["published"],
            claim["measured"],
            "yes" if claim["reproduces"] else "NO",
        ]
        for figure in results["figures"]
        for claim in figure["claims"]
    ]
    title = f"Churn: {results['trials']:,} trials per point"
    print_table(["", "Published", "Measured", "Reproduces"], rows, title, left_columns=range(4))


def print_count_study(results: "CountStudyResults") -> None:
    """Print Tables 5 to 7 and the throughput of Dujić Rodić et al., beside the published values."""
    _print_count_table(results, "Table 5: accuracy in %", "accuracy", "accuracy", _MODEL_LABELS)
    _print_count_table(results, "Table 6: mean absolute error", "mae", "mae", _MODEL_LABELS)
    title = "Table 7: accuracy in % after quantization"
    _print_count_table(results, title, "accuracy", "int8", _QUANTIZATION_LABELS)
    rows = [
        [label, f"{summary['mean']:.4f}", f"{summary['min']:.4f}", summary["published"] or ""]
        for name, label in (_MODEL_LABELS | {"nn": "nn", "limit": "Limit"}).items()
        for summary in [results["throughput_check"][name]]
    ]
    print_table(["", "Mean", "Minimum", "Published"], rows, "Throughput after L = 256")


def _print_count_table(
    results: "CountStudyResults",
    title: str,
    metric: Literal["accuracy", "mae"],
    published_table_name: str,
    model_labels: Mapping[str, str],
) -> None:
    scale = 100 if metric == "accuracy" else 1
    rows = []
    for result in results["frame_sizes"]:
        measured = {name: scale * scores[metric] for name, scores in result["models"].items()}
        published = result["published"][published_table_name]
        cells = [f"{measured[name]:.2f} ({scale * published[name]:.2f})" for name in model_labels]
        limit = scale * result["limit"][metric]
        rows.append([result["slots"], *cells, f"{measured['nn']:.2f}", f"{limit:.2f}"])
    headers = ["L", *model_labels.values(), "nn", "Limit"]
    print_table(headers, rows, f"{title} (published)", left_columns=())
