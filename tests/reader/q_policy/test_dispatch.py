"""Behavior that all Q policies share: selection by name, Python estimators and compute time."""

import pytest
from in_process_readers import connect_reader

from gen2emu.audit import audit
from gen2emu.base.errors import InputError
from gen2emu.estimators.nn.model_file import DEFAULT_MODEL_PATH
from gen2emu.reader import Search
from gen2emu.reader.q_policy.setup import Q_POLICIES
from gen2emu.scenarios import from_dict, run
from gen2emu.tags import Population


def create_reader(tag_count, policy, link="nominal", **options):
    return connect_reader(Population(tag_count, seed=5), link, q_estimator=policy, **options)


def create_scenario(**reader_settings):
    document = {"rounds": 2, "population": {"tags": 80}, "churn": {"estimators": []}}
    return from_dict(document | {"reader": reader_settings})


@pytest.mark.parametrize("policy", Q_POLICIES)
@pytest.mark.parametrize(("initial_q", "session"), [(0, 0), (4, 1), (15, 2)])
def test_identify_with_any_policy_reads_every_tag_once(policy, initial_q, session):
    for tag_count in (0, 1, 2, 300):
        reader = create_reader(tag_count, policy, "speedway-0", initial_q=initial_q)
        inventory = reader.identify(session=session)
        assert len(inventory.reads) == len(set(inventory.epcs)) == tag_count
        assert not inventory.incomplete


def test_default_policy_is_bundled_network():
    default_slots = connect_reader(Population(500, seed=5)).identify().slots
    assert default_slots == create_reader(500, DEFAULT_MODEL_PATH).identify().slots
    assert default_slots != create_reader(500, "ilcm").identify().slots
    assert from_dict({"population": {"tags": 1}}).reader.q_estimator == "nn"


def test_run_with_python_estimator_matches_equivalent_builtin():
    frames = []

    def estimate_tags(empty_count, single_count, collided_count):
        frames.append((empty_count, single_count, collided_count))
        return single_count + 2.39 * collided_count

    result = run(create_scenario(q_estimator=estimate_tags))
    assert result.rounds == run(create_scenario(q_estimator="Schoute")).rounds
    assert sum(frames[0]) == 16
    assert result.scenario["reader"]["q_estimator"] == "estimate_tags()"


def test_identify_with_constant_overestimate_reads_every_tag():
    assert create_reader(40, lambda *slot_counts: 1e9).identify().identified == 40


def test_identify_with_constant_zero_estimate_ends_incomplete():
    inventory = create_reader(200, lambda *slot_counts: 0).identify()
    assert inventory.incomplete and inventory.slots.collided == inventory.slots.total


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"policy": "adaptve"}, "Did you mean adaptive?"),
        ({"policy": None}, "None.*estimator"),
        ({"policy": lambda *slot_counts: "many"}, "'many'"),
        ({"policy": "nn", "compute_us": -1}, "compute_us is -1"),
        ({"policy": "nn", "initial_q": 16}, "initial_q is 16"),
        ({"policy": "nn", "q_step": 0}, "q_step is 0"),
    ],
)
def test_invalid_policy_option_raises_input_error(options, expected_message):
    with pytest.raises(InputError, match=expected_message):
        create_reader(50, **options).identify()


def test_compute_time_adds_delay_and_one_query_rep_per_decision():
    baseline_slots, delayed_slots = (
        create_reader(1, "nn", initial_q=0, compute_us=compute_us).identify().slots
        for compute_us in (0, 1700)
    )
    assert delayed_slots[:3] == baseline_slots[:3] == (1, 1, 0)
    assert delayed_slots.air_us == baseline_slots.air_us + 113 + 1700


@pytest.mark.parametrize("policy", ["nn", "bayes", "adaptive", "q-algorithm", "oracle"])
def test_compute_time_longer_than_t2_does_not_time_out_read_tags(policy):
    reader = create_reader(200, policy, "fm0-256", compute_us=5000)
    runner = reader.begin(Search(session=2))
    while runner.run_until(reader.now_ns + 1) is None:  # also pauses after the RELEASE_TAG phase
        pass
    assert len(runner.result.reads) == 200
    assert reader.identify(session=2, reset=False).identified == 0


def test_compute_time_passes_audit(tmp_path):
    run(create_scenario(link="fm0-256", q_estimator="q-algorithm", compute_us=1700), out=tmp_path)
    assert audit(tmp_path).violations == []


def test_run_oracle_with_remote_tags_raises_input_error():
    with pytest.raises(InputError, match="oracle policy reads the tags' state"):
        run(create_scenario(q_estimator="oracle"), tags="inproc://unused")
