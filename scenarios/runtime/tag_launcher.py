"""Starts and terminates a run's own tag process. This module has no slow imports."""

import os
import shutil
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Self, TypedDict

from ...base.errors import PeerLostError
from ...base.plugin_transfer import export_plugins
from .child_process import ChildProcess

if TYPE_CHECKING:
    from ..config.common import Scenario

_MAX_IPC_PATH_BYTES = 100  # fits a Unix socket address on every platform


class TagLaunchConfig(TypedDict):
    """The input of a tag process. `scenario` is the scenario as JSON, and `trace` a path."""

    endpoint: str
    scenario: dict[str, object]
    trace: str | None
    plugins: str  # from `export_plugins`


class TagProcess:
    """A child process that holds the tags of one run.

    Use it as a context manager, and pass it to `run` as `tags`. The child starts importing
    immediately, in parallel with the caller, and is terminated when the context exits.
    """

    def __init__(self) -> None:
        self._socket_directory = tempfile.mkdtemp(prefix="gen2emu-")
        self._is_serving = False
        self._child = ChildProcess(f"{__package__}.tag_main", self._socket_directory)

    def start_serving(self, scenario: "Scenario", trace: Path | None) -> str:
        """Send the scenario to the child. `run` calls this.

        Args:
            scenario: The scenario whose tags the child serves.
            trace: Path of the trace file that the child writes, or None.

        Returns:
            The endpoint on which the child listens.

        Raises:
            PeerLostError: The child exited before it bound the endpoint.
        """
        socket_path = Path(self._socket_directory, "tags")
        can_use_ipc = os.name == "posix" and len(bytes(socket_path)) < _MAX_IPC_PATH_BYTES
        config = TagLaunchConfig(
            endpoint=f"ipc://{socket_path}" if can_use_ipc else "tcp://127.0.0.1:*",
            scenario=scenario.model_dump(mode="json"),
            trace=str(trace) if trace else None,
            plugins=export_plugins(),
        )
        if endpoint := self._child.send_launch_config(config):
            self._is_serving = True
            return endpoint
        raise PeerLostError(f"the tag process for {config['endpoint']} exited during startup")

    def is_alive(self) -> bool:
        """Return whether the child is still running."""
        return self._child.is_alive()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        try:
            self._child.close_stdin()
            self._child.terminate_process(graceful=self._is_serving)
        finally:
            shutil.rmtree(self._socket_directory, ignore_errors=True)
