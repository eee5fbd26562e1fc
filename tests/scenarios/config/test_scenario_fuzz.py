"""Every round-based scenario either raises InputError or runs to a consistent result."""

import json

from hypothesis import given, strategies as st
from strategies import STRATEGIES_BY_KEY, WRONG_TYPE_VALUES, sample_from

from gen2emu.base.errors import InputError
from gen2emu.scenarios import from_dict, load, run
from gen2emu.scenarios.config.loader import BUNDLED_DIRECTORY


@st.composite
def draw_settings(draw):
    keys = draw(st.lists(st.sampled_from(list(STRATEGIES_BY_KEY)), max_size=5))
    return {
        key: draw(
            STRATEGIES_BY_KEY[key]
            if draw(st.integers(0, 9)) < 9
            else sample_from(*WRONG_TYPE_VALUES)
        )
        for key in keys
    }


@given(draw_settings())
def test_run_random_settings_rejected_or_consistent(settings):
    population = {"tags": 20, "arrivals_per_round": 3, "departures_per_round": 3}
    try:
        scenario = from_dict({"rounds": 3, "population": population}, settings)
    except InputError:
        return
    stored = json.loads(json.dumps(scenario.model_dump(mode="json"), allow_nan=False))
    assert from_dict(stored).model_dump(mode="json") == stored
    rounds = json.loads(json.dumps(run(scenario).to_json(), allow_nan=False))["rounds"]
    assert len(rounds) == 3
    for round_report in rounds:
        for estimate in round_report.get("churn", {}).values():
            counts = [estimate[count] for count in ("departed", "remaining", "new")]
            assert estimate.get("reason") if None in counts else min(counts) >= 0
    restricting_keys = (
        "faults",
        "reader.filters",
        "reader.access",
        "reader.identify",
        "reader.target",
    )
    if not any(key.startswith(restricting_keys) for key in settings):
        inventory, present = rounds[0]["inventory"], rounds[0]["truth"]["present"]
        assert inventory.get("reason") or inventory["identified"] == present


@given(st.data())
def test_load_corrupted_text_loads_or_names_file(tmp_path, data):
    text = bytearray((BUNDLED_DIRECTORY / "warehouse.toml").read_bytes())
    fragments = st.binary(max_size=2) | sample_from(
        b"[", b"]]", b"=", b'"', b"\n", b".", b"{}", b"9" * 5000
    )
    for _ in range(data.draw(st.integers(1, 4))):
        offset = data.draw(st.integers(0, len(text)))
        text[offset : offset + data.draw(st.integers(0, 12))] = data.draw(fragments)
    (path := tmp_path / "edited.toml").write_bytes(text)
    try:
        scenario = load(path)
    except InputError as error:
        assert "edited.toml" in str(error)
    else:
        assert scenario.rounds > 0
