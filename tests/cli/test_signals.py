import signal
import sys

import pytest

from gen2emu.cli.scenario_options import load_scenario
from gen2emu.cli.signals import install_interrupt_handler


class SignalInDestructor:
    def __del__(self):
        signal.raise_signal(signal.SIGTERM)


@pytest.fixture(autouse=True)
def reset_interrupt_state(monkeypatch):
    monkeypatch.setattr(sys, "unraisablehook", sys.unraisablehook)
    yield
    install_interrupt_handler()


@pytest.mark.parametrize(
    ("command", "options", "status"),
    [
        ("run", ["--in-process", "--set=rounds=1000000"], 130),
        ("tags", ["--bind=tcp://127.0.0.1:*"], 0),
        ("serve", ["--llrp=127.0.0.1:0"], 130),
    ],
)
def test_main_signal_in_destructor_ends_command(cli, monkeypatch, command, options, status):
    def load_with_signal(*arguments):
        SignalInDestructor()
        return load_scenario(*arguments)

    monkeypatch.setattr(f"gen2emu.cli.commands.{command}.load_scenario", load_with_signal)
    outcome = cli(command, "warehouse", *options)
    assert outcome.status == status
    assert "Traceback" not in outcome.err


def test_main_signal_converted_to_other_error_exits_130(cli, monkeypatch):
    def load_with_signal(*arguments):
        try:
            signal.raise_signal(signal.SIGINT)
        except KeyboardInterrupt:
            raise ImportError("initialization failed") from None

    monkeypatch.setattr("gen2emu.cli.commands.run.load_scenario", load_with_signal)
    assert cli("run", "warehouse", "--in-process") == (130, "", "gen2emu: interrupted\n")
