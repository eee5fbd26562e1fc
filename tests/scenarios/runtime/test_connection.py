"""A site run over ZeroMQ, with deferred carrier changes and programs that span frames."""

import pyarrow as pa
import pytest

from gen2emu.scenarios import TagProcess, from_dict, run


def create_moving_site(policy, session):
    """Return a site whose two antennas alternate while tags pass them, in bursts."""
    antennas = [{"position": [x, 0, 1], "facing": [0, 1, 0], "dwell_s": 0.07} for x in (-1, 1)]
    group = {"tags": 300, "size": [8, 0.5, 0.5], "path": [[-9, 2, 1], [9, 2, 1]]}
    return from_dict(
        {
            "version": 1,
            "duration_s": 3,
            "reader": {"link": "speedway-2", "q_estimator": policy, "session": session},
            "antennas": antennas,
            "groups": [group | {"name": "moving", "speed_m_per_s": 6}],
        }
    )


def read_trace_columns(path):
    """Return each column as text, in which NaN equals NaN."""
    table = pa.ipc.open_stream(path).read_all()
    return {name: repr(values) for name, values in table.to_pydict().items()}


@pytest.mark.parametrize(("policy", "session"), [("nn", 2), ("ilcm", 1), ("q-algorithm", 0)])
def test_run_moving_tags_over_zeromq_gives_same_result_and_trace(tmp_path, policy, session):
    scenario = create_moving_site(policy, session)
    expected = run(scenario, out=tmp_path / "local")
    with TagProcess() as tags:
        assert run(scenario, tags=tags, out=tmp_path / "remote") == expected
    assert expected.summary["groups"][0]["read"] > 100
    expected_trace = read_trace_columns(tmp_path / "local" / "trace.arrows")
    assert read_trace_columns(tmp_path / "remote" / "trace.arrows") == expected_trace
