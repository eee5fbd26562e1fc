"""Compare the 16-bit fingerprints that a receiver recovered from two slots."""

import numpy as np
from numpy.typing import NDArray

MAX_FINGERPRINT_BIT_ERRORS = 2  # fingerprints within this Hamming distance are the same tag's


def count_matching_fingerprints(
    earlier_counts: NDArray[np.integer],
    earlier_words: NDArray[np.integer],
    later_counts: NDArray[np.integer],
    later_words: NDArray[np.integer],
) -> NDArray[np.intp]:
    """Return the number of fingerprints that each of n slot pairs has in common.

    Each `words` array is n × k. Only the first `counts[i]` words of row i are valid. A
    count above k has no upper bound, so a pair with two such counts is not compared, and gives 0:
    its matches would depend on more tags than a calibration simulates.
    """
    columns = np.arange(earlier_words.shape[1])
    distances = np.bitwise_count(earlier_words[:, :, None] ^ later_words[:, None, :])
    is_match = distances <= MAX_FINGERPRINT_BIT_ERRORS
    is_match &= (columns < earlier_counts[:, None])[:, :, None]
    is_match &= (columns < later_counts[:, None])[:, None, :]
    is_match &= (np.minimum(earlier_counts, later_counts) <= len(columns))[:, None, None]
    # The minimum prevents one word from matching two.
    return np.minimum(is_match.any(axis=2).sum(axis=1), is_match.any(axis=1).sum(axis=1))
