"""Check for the heavy libraries that are optional extras and are imported on first use."""

from importlib.util import find_spec

from .errors import InputError


def require_extra(module_name: str, extra_name: str) -> None:
    """Raise an InputError that names `extra_name` if `module_name` is not installed."""
    if find_spec(module_name) is None:
        raise InputError(
            f"this needs {module_name}, which is not installed. "
            f'In the gen2emu checkout, run: pip install ".[{extra_name}]"'
        )
