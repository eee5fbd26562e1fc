"""The improved linearized combinatorial model (ILCM): n̂ = kS + l.

Dujić Rodić et al., Electronics 11(16):2605, 2022, Eq. 2 to 4, where the intercept l is misprinted
as the frame size L.
"""

import math

from ..base.kernel import step


@step
def estimate_tags_ilcm_unclamped(empty: int, single: int, collided: int) -> float:
    """Evaluate the published fit. In frames of a few slots it can fall below S + 2C."""
    if collided == 0:
        return float(single)
    frame_size = float(empty + single + collided)
    divisor = 4.344 * frame_size - 16.28 - frame_size / (2.282 + 0.273 * frame_size) * collided
    slope = max(collided / divisor + 0.2407 * math.log(frame_size + 42.56), 0.0)
    intercept = (1.2592 + 1.513 * frame_size) * math.tan(1.234 * frame_size**-0.9907 * collided)
    return slope * single + intercept


@step
def estimate_tags_ilcm(empty: int, single: int, collided: int) -> float:
    """Estimate the tag count of a frame of up to 32,768 slots, clamped to at least S + 2C."""
    return max(estimate_tags_ilcm_unclamped(empty, single, collided), single + 2.0 * collided)
