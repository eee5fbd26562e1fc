"""The 16-bit replies that the counting receiver fitted to its latest slot."""

from .receiver import Receiver


class RecoveredWordReader:
    """Holds views of the fits in `receiver`, because creating them takes microseconds."""

    def __init__(self, receiver: Receiver) -> None:
        fits = receiver.records["model"]["fits"][0]
        self._words, self._lengths = fits["bits"][:, :2].view(">u2")[:, 0], fits["length"]

    def read_words(self) -> list[int]:
        """Return the word of each fit. Only the first `tag_count` are from the latest slot."""
        # A fit that found no reply still has the bits of an earlier slot.
        return [
            word if length else 0
            for word, length in zip(self._words.tolist(), self._lengths.tolist(), strict=True)
        ]
