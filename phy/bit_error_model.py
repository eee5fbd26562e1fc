"""The bit error rate of a reader's receiver as a function of Eb/N0 (docs/radio.md).

Every SNR here is Eb/N0 as a linear ratio.
"""

import math

from ..base.kernel import inline

MIN_DETECTABLE_SNR = 2.0  # below this, no preamble is detected and the slot appears empty
SENSITIVITY_SNR = 5.4133  # gives a bit error rate of 1e-3
_ERROR_FREE_SNR = 30.0  # gives a bit error rate under 1e-14


@inline
def compute_bit_error_rate(snr: float) -> float:
    """Return the error rate of coherent sequence detection: 2p(1 − p), with p = Q(√(2 `snr`))."""
    if snr > _ERROR_FREE_SNR:
        return 0.0
    p = 0.5 * math.erfc(math.sqrt(snr))
    return 2 * p * (1 - p)
