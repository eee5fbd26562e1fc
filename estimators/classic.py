"""The count estimators that precede ILCM: the lower bound, Schoute's, Vogt's and Chen's.

Each takes a frame's numbers of empty, single and collided slots (E, S, C).
"""

import math

from ..base.kernel import step


@step
def estimate_tags_lower_bound(empty: int, single: int, collided: int) -> float:
    """Return S + 2C, since each collided slot contains at least two tags."""
    return single + 2.0 * collided


@step
def estimate_tags_schoute(empty: int, single: int, collided: int) -> float:
    """Return S + 2.39C. At one tag per slot, a collided slot contains 2.39 tags on average."""
    return single + 2.39 * collided


@step
def estimate_tags_vogt(empty: int, single: int, collided: int) -> float:
    """Return the tag count whose expected (E, S, C) is nearest to the observed vector."""
    return _minimize_cost(False, empty, single, collided)


@step
def estimate_tags_chen(empty: int, single: int, collided: int) -> float:
    """Return the maximum-likelihood tag count, treating the slots as independent."""
    return _minimize_cost(True, empty, single, collided)


@step
def _minimize_cost(uses_likelihood: bool, empty: int, single: int, collided: int) -> float:
    """Bisect for the first tag count from S + 2C up whose successor has no lower cost."""
    low = single + 2 * collided
    if collided == 0 or empty + single + collided == 1:
        return float(low)
    if empty + single == 0:
        # The cost would decrease without limit, so use the nearest frame that has a minimum.
        single, collided = 1, collided - 1
    # One uncollided slot in 32,768 gives a minimum at 13 tags per slot.
    high = 16 * (empty + single + collided)
    while low < high:
        middle = (low + high) // 2
        middle_cost = _compute_cost(uses_likelihood, middle, empty, single, collided)
        if _compute_cost(uses_likelihood, middle + 1, empty, single, collided) < middle_cost:
            low = middle + 1
        else:
            high = middle
    return float(low)


@step
def _compute_cost(
    uses_likelihood: bool, tag_count: int, empty: int, single: int, collided: int
) -> float:
    """Return the negative log-likelihood of `tag_count`, or else Vogt's squared distance."""
    frame_size = empty + single + collided
    p_empty = math.exp(tag_count * math.log1p(-1 / frame_size))
    p_single = p_empty * tag_count / (frame_size - 1)
    if uses_likelihood:
        log_p_collided = math.log1p(-p_empty - p_single)
        return -(
            empty * math.log(p_empty) + single * math.log(p_single) + collided * log_p_collided
        )
    empty_residual, single_residual = frame_size * p_empty - empty, frame_size * p_single - single
    return empty_residual**2 + single_residual**2 + (empty_residual + single_residual) ** 2
