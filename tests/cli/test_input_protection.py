"""No command or function writes over its input, and no option value is discarded."""

import os
from pathlib import Path

import click
import pytest

from gen2emu.audit import list_frames, save_diagram, save_vcd
from gen2emu.base.errors import InputError
from gen2emu.cli.main import COMMAND_NAMES, gen2emu
from gen2emu.llrp import Server
from gen2emu.phy.recordings import SigmfWriter
from gen2emu.scenarios import export_reads, from_dict, load, run, write_report

SITE_TEXT = """
duration_s = 0.1
antennas = [{position = [0, 0, 1], facing = [1, 0, 0]}]
groups = [{position = [2, 0, 1], epcs = "stock/runs.csv"}]
"""


def read_files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture
def protected_inputs(tmp_path, monkeypatch):
    """Create inputs in the working directory, and check that the test changes no file."""
    monkeypatch.chdir(tmp_path)
    run(from_dict({"rounds": 1, "population": {"tags": 3}}), out="stored")
    with SigmfWriter("capture", 2e6) as writer:
        writer.write([1j] * 1000)
    Path("stock").mkdir()
    Path("stock/runs.csv").write_text("AAAA0001\n")
    Path("stock/results.jsonl").write_text('{"epc": "AAAA0001", "time": 1}\n' * 2)
    Path("site.toml").write_text(SITE_TEXT)
    Path("stock/trace.arrows").symlink_to("../site.toml")
    Path("alias").symlink_to("stored")
    for name in ("link.png", "link.csv", "link.html"):
        os.link("stored/trace.arrows", name)
    contents = read_files()
    yield
    assert read_files() == contents


@pytest.mark.usefixtures("protected_inputs")
@pytest.mark.parametrize(
    "command_line",
    [
        "audit stored --vcd stored/trace.arrows",
        "audit stored --vcd alias/results.jsonl",
        "audit stored --vcd stored/missing/../trace.arrows",
        "audit stored --diagram link.png",
        "audit capture.sigmf-meta --vcd capture.sigmf-data",
        "audit capture.sigmf-data --vcd capture.sigmf-meta",
        "audit capture --vcd capture.sigmf-data",
        "decode capture.sigmf-meta --sigmf capture",
        "report stored --reads link.csv",
        "replay stock/results.jsonl --out stock",
        "run site.toml --in-process --out stock",
        "sweep site.toml --out stock",
        "serve site.toml --llrp 127.0.0.1:0 --trace stock/runs.csv",
        "tags site.toml --bind tcp://127.0.0.1:* --trace site.toml",
    ],
)
def test_command_output_is_input_exits_2(cli, command_line):
    outcome = cli(*command_line.split(), "--overwrite")
    assert outcome.status == 2 and "is the input" in outcome.err


@pytest.mark.usefixtures("protected_inputs")
@pytest.mark.parametrize(
    "write_output",
    [
        lambda: save_vcd(list_frames("stored"), "alias/trace.arrows", overwrite=True),
        lambda: save_vcd(list_frames("stored", 1e12), "stored/trace.arrows", overwrite=True),
        lambda: save_diagram(list_frames("stored"), "link.png", overwrite=True),
        lambda: export_reads("stored", "link.csv", overwrite=True),
        lambda: write_report("stored", "link.html", overwrite=True),
        lambda: run(load("site.toml"), out="stock", overwrite=True),
        lambda: Server("site.toml", "127.0.0.1:0", trace=Path("site.toml"), overwrite=True),
    ],
)
def test_function_output_is_input_raises(write_output):
    with pytest.raises(InputError, match="is the input"):
        write_output()


@pytest.mark.usefixtures("protected_inputs")
def test_server_existing_trace_without_overwrite_raises():
    with pytest.raises(InputError, match="already exists"):
        Server("warehouse", "127.0.0.1:0", trace=Path("stored/trace.arrows"))


@pytest.mark.parametrize("command_name", COMMAND_NAMES)
def test_command_repeated_single_valued_option_exits_2(cli, command_name):
    for option in gen2emu.get_command(click.Context(gen2emu), command_name).params:
        if isinstance(option, click.Option) and not (option.is_flag or option.multiple):
            outcome = cli(command_name, *[option.opts[0], *["1"] * option.nargs] * 2)
            assert outcome.status == 2 and "is given 2 times" in outcome.err
