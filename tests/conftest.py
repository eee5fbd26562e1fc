import json
import logging
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import HealthCheck, settings

from gen2emu.base.plugins import get_registered_plugins, replace_registered_plugins
from gen2emu.cli.main import main

# No deadline, because an example may include compilation.
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck
)
settings.register_profile(
    "fuzz", settings.get_profile("seeded"), derandomize=False, max_examples=5_000
)
settings.load_profile("seeded")


class CommandOutcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture(autouse=True)
def restore_plugin_registry():
    """Remove the plug-ins that a test registers."""
    plugins = get_registered_plugins()
    yield
    if plugins or get_registered_plugins():
        replace_registered_plugins(plugins)


@pytest.fixture
def cli(capsys):
    """Run the command line in this process."""

    def run_command(*arguments):
        with pytest.raises(SystemExit) as exit_info:
            main([str(argument) for argument in arguments])
        return CommandOutcome(exit_info.value.code, *capsys.readouterr())

    yield run_command
    logging.root.handlers.clear()  # the command's handler writes to a stream that closes here


@pytest.fixture(scope="session")
def shared():
    """Third-party data, which is kept beside the checkout and never in it."""
    directory = Path(__file__).parents[2] / "shared"
    if not directory.is_dir():
        pytest.skip("there is no ../shared directory")
    return directory
