"""User-facing exceptions. The command line prints them without a traceback.

A message that refers to a function parameter writes it in backticks, as `rate_hz` or
`rate_hz=2e6`. The command line replaces it with the corresponding option.
"""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Invalid input. The message names the file, the location, the cause and the fix."""


class PeerLostError(ConnectionError):
    """The peer process disconnected or timed out. The message names the endpoint."""


def suggest_name(invalid_name: str, valid_names: Iterable[str]) -> str:
    """Return a sentence that suggests the closest of `valid_names`, or lists them all."""
    names_by_lowercase = {name.lower(): name for name in valid_names}
    if close_matches := get_close_matches(invalid_name.lower(), names_by_lowercase, n=1):
        return f"Did you mean {names_by_lowercase[close_matches[0]]}?"
    return f"Choose from {', '.join(names_by_lowercase.values())}."
