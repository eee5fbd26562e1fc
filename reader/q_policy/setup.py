"""The Python side of Q selection: policy names, initialization and Python estimators."""

from typing import TYPE_CHECKING

from ...base.constants import MAX_Q
from ...base.errors import InputError, suggest_name
from ...base.kernel import Record
from ...base.plugins import find_plugin_name, list_plugin_names
from ...estimators.count import COUNT_METHODS, CountMethod, choose_next_q, create_estimator
from ...estimators.frame_size import compute_q
from ...estimators.nn.model_file import load_default_weights
from ...phy.timing import Link
from ..state import HOST_CHOOSES_Q
from .adaptive import create_initial_estimate
from .cost_model import compute_link_costs
from .dispatch import QPolicy

if TYPE_CHECKING:
    from .plugin import PluginBinding

Q_POLICIES = dict.fromkeys(COUNT_METHODS, QPolicy.PYTHON) | {
    "nn": QPolicy.NN,
    "ilcm": QPolicy.ILCM,
    "adaptive": QPolicy.ADAPTIVE,
    "q-algorithm": QPolicy.Q_ALGORITHM,
    "oracle": QPolicy.ORACLE,
}
MAX_COMPUTE_US = 1e7
ORACLE_UNAVAILABLE_MESSAGE = (
    "the oracle policy reads the tags' state, so it requires them in this process, at bit level. "
    "Use gen2emu run, or set q_estimator to a policy that a real reader can run, such as adaptive."
)


def find_policy_name(name: str) -> str | None:
    """Return the exact name of the built-in policy or the plug-in `name`, or None."""
    builtin_name = name.lower().replace("_", "-")
    return builtin_name if builtin_name in Q_POLICIES else find_plugin_name("q_policy", name)


def suggest_policy_name(name: str) -> str:
    """Return a sentence that suggests valid names instead of `name`."""
    return suggest_name(name, [*Q_POLICIES, *list_plugin_names("q_policy")])


class QPolicyController:
    """Configures the Q policy in a MAC `state`, and runs estimators that are not compiled."""

    def __init__(
        self,
        state: Record,
        q_estimator: CountMethod,
        initial_q: int,
        q_step: float,
        compute_us: float,
    ) -> None:
        if isinstance(q_estimator, str):
            if not (name := find_policy_name(q_estimator)):
                suggestion = suggest_policy_name(q_estimator)
                raise InputError(f"q_estimator is {q_estimator!r}. {suggestion}")
            q_estimator = name
        if initial_q not in range(MAX_Q + 1):
            raise InputError(f"initial_q is {initial_q!r}, but must be 0 to {MAX_Q}.")
        if not 0 < q_step <= 1:
            raise InputError(f"q_step is {q_step}, but must be above 0 and at most 1.")
        if not 0 <= compute_us <= MAX_COMPUTE_US:
            raise InputError(f"compute_us is {compute_us}, but must be 0 to {MAX_COMPUTE_US:,.0f}.")
        self._state, self._initial_q, self._compute_us = state, initial_q, compute_us
        self._method = q_estimator
        self._policy = QPolicy.PYTHON
        self._binding: PluginBinding | None = None
        if isinstance(q_estimator, str):
            self._policy = Q_POLICIES.get(q_estimator, QPolicy.PLUGIN)
            if self._policy == QPolicy.PLUGIN:
                from . import plugin

                self._binding = plugin.PluginBinding(state, q_estimator)
        self._estimator = create_estimator(q_estimator) if self._policy == QPolicy.PYTHON else None
        state["policy"], state["q_step"] = self._policy, q_step
        state["compute_ns"] = round(compute_us * 1e3)
        state["nn_weights"] = load_default_weights()

    def start_inventory(self, link: Link, expected_count: float | None) -> None:
        """Request the first frame, sized for `expected_count` tags or else by the initial Q."""
        state, best_load = self._state, 1.0
        if self._policy in (QPolicy.ADAPTIVE, QPolicy.ORACLE):
            state["costs"] = compute_link_costs(link, self._compute_us)
            best_load = state["costs"]["best_load"]
        q = self._initial_q if expected_count is None else compute_q(expected_count / best_load)
        if self._policy == QPolicy.ADAPTIVE:
            state["backlog_estimate"] = create_initial_estimate(expected_count, 2**q)
        if self._binding:
            q = self._binding.start_inventory(q)
        state["q"], state["qfp"], state["is_compute_charged"] = -1, q, True
        state["requested_q"] = HOST_CHOOSES_Q if self._policy == QPolicy.ORACLE else q

    def run_estimator(self) -> None:
        """Set `requested_q` from the Python estimator, at NEEDS_HOST_DECISION."""
        if self._binding:
            self._binding.raise_fault()
        if self._estimator is None:
            raise InputError(ORACLE_UNAVAILABLE_MESSAGE)
        slot_counts = self._state["frame_slot_counts"].tolist()
        tag_count = self._estimator(*slot_counts)
        self._state["requested_q"] = choose_next_q(self._method, tag_count, *slot_counts)
