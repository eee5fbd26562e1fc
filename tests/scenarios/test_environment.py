"""The Gymnasium environment."""

import pytest
from in_process_readers import connect_reader

from gen2emu.base.errors import InputError
from gen2emu.protocols import KEEP_Q, QPolicyPlugin, register_plugin

gymnasium = pytest.importorskip("gymnasium")

from gymnasium.utils.env_checker import check_env  # noqa: E402

from gen2emu.scenarios import environment  # noqa: E402


def run_episode(env, action, seed=3):
    env.reset(seed=seed)
    steps = [env.step(action)]
    while not (steps[-1][2] or steps[-1][3]):
        steps.append(env.step(environment.KEEP_Q_ACTION))
    return steps


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("step_unit", ["slot", "frame"])
def test_environment_passes_gymnasium_checker(step_unit):
    check_env(gymnasium.make(environment.ENVIRONMENT_ID, step_unit=step_unit).unwrapped)


@pytest.mark.parametrize("compute_us", [0, 500])
@pytest.mark.parametrize(("step_unit", "step_slots"), [("slot", 1), ("frame", 64)])
def test_episode_matches_inventory_with_same_policy(step_unit, step_slots, compute_us, monkeypatch):
    population_class = environment.Population
    monkeypatch.setattr(environment, "Population", lambda *_, **__: population_class(80, seed=9))
    steps = run_episode(environment.QSelectionEnv(80, "nominal", step_unit, compute_us), 6)
    register_plugin("q_policy", "fixed", QPolicyPlugin(lambda *_: KEEP_Q, {}, lambda *_: 6))
    reader = connect_reader(
        population_class(80, seed=9), q_estimator="fixed", compute_us=compute_us
    )
    slots = reader.identify().slots
    assert len(steps) * step_slots == slots.total
    assert -sum(step[1] for step in steps) == pytest.approx(slots.air_us / 1e3)
    assert sum(step[4]["read_count"] for step in steps) == 80
    assert steps[-1][0].tolist() == [0, 6, 0, 64, 0, 0]
    assert steps[-1][2:4] == (True, False)


def test_step_with_more_reads_than_buffer_runs_whole_frame():
    env = environment.QSelectionEnv(20_000, step_unit="frame")
    env.reset(seed=1)
    observation, *_, info = env.step(15)
    assert observation[2] == 0
    assert observation[4] == info["read_count"] > 10_000


def test_episode_with_only_collisions_is_truncated():
    steps = run_episode(environment.QSelectionEnv(10_000, step_unit="frame"), 8)
    assert steps[-1][2:4] == (False, True)


def test_invalid_arguments_raise_input_error():
    for arguments in ({"tag_count": (5, 1)}, {"step_unit": "round"}, {"link": "none"}):
        with pytest.raises(InputError):
            environment.QSelectionEnv(**arguments)
    env = environment.QSelectionEnv()
    with pytest.raises(InputError, match="Call reset"):
        env.step(0)
    env.reset()
    for action in (17, -1, 1.5, None):
        with pytest.raises(InputError, match="`action`"):
            env.step(action)
