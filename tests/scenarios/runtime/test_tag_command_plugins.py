"""A tag command that is registered from Python reaches every process of a run or sweep."""

import pytest
from plugin_protocol import register_polling_plugins
from processes import read_endpoint, start_command

from gen2emu.audit import audit
from gen2emu.base.errors import InputError
from gen2emu.protocols import PluginError
from gen2emu.reader import Reader, Remote
from gen2emu.scenarios import TagProcess, load, run, run_sweep

SITE_SETTINGS = {"reader.protocol": "polling", "duration_s": 1}
SWEEP_SETTINGS = {"rounds": 1, "population.tags": 100, "churn.estimators": []}


def test_run_two_reader_site_gives_same_result_in_tag_process(tmp_path):
    register_polling_plugins()
    scenario = load("two-readers", SITE_SETTINGS)
    expected = run(scenario, out=tmp_path)
    with TagProcess() as tags:
        assert run(scenario, tags=tags).rounds == expected.rounds
    assert [report["inventory"]["identified"] > 100 for report in expected.rounds] == [True, True]
    assert not audit(tmp_path).violations


def test_run_handler_failure_for_second_reader_raises_plugin_error():
    register_polling_plugins(failing_session=3)
    scenario = load("two-readers", SITE_SETTINGS)
    with TagProcess() as process:
        for tags in (None, process):
            with pytest.raises(
                PluginError, match=r"'Census' raised AssertionError .* as requested"
            ):
                run(scenario, tags=tags)


def test_send_plugin_missing_from_tag_process_raises():
    register_polling_plugins()
    with (
        start_command("tags", "warehouse", "--bind", "tcp://127.0.0.1:*") as process,
        Remote(read_endpoint(process)) as backend,
        pytest.raises(PluginError, match="'Census' is missing from the tag process"),
    ):
        Reader(backend).send("Census", session=0, fails=False)


def test_run_sweep_matches_workers_and_does_not_resume_changed_plugin(tmp_path):
    def run_polling_sweep(directory_name, workers):
        vary, out = {"reader.protocol": ["polling"]}, tmp_path / directory_name
        sweep = run_sweep(
            "warehouse", vary, out=out, seeds=2, settings=SWEEP_SETTINGS, workers=workers
        )
        return (out / "runs.csv").read_text(), sweep.reused

    register_polling_plugins()
    table, _ = run_polling_sweep("serial", 1)
    assert run_polling_sweep("parallel", 2) == (table, 0)
    register_polling_plugins()
    assert run_polling_sweep("serial", 1) == (table, 2)
    register_polling_plugins(frame_count=4)
    with pytest.raises(InputError, match="not part of this sweep"):
        run_polling_sweep("serial", 1)
