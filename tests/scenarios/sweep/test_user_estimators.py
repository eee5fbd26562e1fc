from gen2emu.estimators import count_frame
from gen2emu.scenarios import load, run, run_sweep

SETTINGS = {"rounds": 1, "population.tags": 50, "churn.estimators": [], "reader.budget_s": 0.5}


def test_user_estimator_below_lower_bound_is_used_as_given():
    def estimate_singles(empty, single, collided):
        return single

    assert count_frame(0, 0, 16, estimate_singles).q == 0
    result = run(load("warehouse", SETTINGS | {"reader.q_estimator": estimate_singles}))
    assert result.summary["read"] < 10  # at Q = 0, every later slot collides


def test_run_sweep_two_lambdas_runs_both(tmp_path):
    estimators = [lambda e, s, c: s + 2 * c, lambda e, s, c: s + 9 * c]
    vary = {"reader.q_estimator": estimators}
    sweep = run_sweep("warehouse", vary, settings=SETTINGS, seeds=1, workers=1, out=tmp_path)
    first, second = sweep.settings
    assert (first.values, second.values) == (("<lambda>()",), ("<lambda>() #2",))
    assert first.metrics["slots"].mean < second.metrics["slots"].mean
