"""Entry point of the tag process that a run starts. It serves only that run."""

import logging
import os
import shutil
import sys
import threading
import time
from pathlib import Path
from typing import NoReturn

from ...base.errors import InputError
from ...base.plugin_transfer import import_plugins
from .child_process import read_launch_config, send_launch_response
from .tag_launcher import TagLaunchConfig

_SHUTDOWN_TIMEOUT_S = 3.0  # enough to close the trace, but not to finish compiling a kernel


def main(socket_directory: str) -> NoReturn:
    """Serve the scenario given on standard input, then delete `socket_directory` and exit."""
    logging.getLogger("gen2emu").setLevel(logging.ERROR)  # the parent logs the same warnings
    # Import before reading the configuration, while the parent is still importing too.
    from ...transport.server import TransportServer
    from ..config.loader import restore_scenario
    from .tag_server import TagServer

    stop_event = threading.Event()

    def exit_process(status: int) -> NoReturn:
        shutil.rmtree(socket_directory, ignore_errors=True)
        os._exit(status)

    def handle_stdin_closed() -> None:
        stop_event.set()
        time.sleep(_SHUTDOWN_TIMEOUT_S)
        exit_process(1)

    config: TagLaunchConfig | None = read_launch_config(handle_stdin_closed)
    if config is None:
        exit_process(0)
    try:
        with TransportServer(config["endpoint"], has_heartbeat=False) as transport:
            send_launch_response(transport.endpoint)
            import_plugins(config["plugins"])
            trace = Path(config["trace"]) if config["trace"] else None
            server = TagServer(restore_scenario(config["scenario"]), transport, trace)
            server.serve_until(lambda: stop_event.is_set() or server.ended_run_count > 0)
    except (InputError, OSError) as error:
        print(f"gen2emu: the tag process failed: {error}", file=sys.stderr, flush=True)
        exit_process(1)
    exit_process(0)


if __name__ == "__main__":
    main(sys.argv[1])
