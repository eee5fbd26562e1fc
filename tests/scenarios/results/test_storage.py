"""Writing and reading results.jsonl."""

import pytest

from gen2emu.base.errors import InputError
from gen2emu.scenarios import (
    load,
    read_results,
    run,
)


def test_run_command_existing_output_requires_overwrite(cli, tmp_path):
    arguments = [
        "run",
        "warehouse",
        "--in-process",
        "--set",
        "rounds=2",
        "--out",
        tmp_path,
        "--json",
    ]
    document = cli(*arguments).json
    outcome = cli(*arguments, "--seed", 2)
    assert outcome.status == 2 and "--overwrite" in outcome.err
    assert read_results(tmp_path).to_json() == document
    assert cli(*arguments, "--seed", 2, "--overwrite").json == read_results(tmp_path).to_json()


def test_read_results_truncated_file_keeps_finished_rounds(tmp_path):
    complete_result = run(load("warehouse", {"rounds": 3}), out=tmp_path)
    path = tmp_path / "results.jsonl"
    content = path.read_bytes()
    for size in range(content.index(b"\n") + 1, len(content), 97):
        path.write_bytes(content[:size])
        result = read_results(tmp_path)
        assert result.rounds == complete_result.rounds[: content[:size].count(b"\n") - 1]
        assert not result.complete
    path.write_bytes(content.replace(b'"version": 1', b'"version": 2', 1))
    with pytest.raises(InputError, match="version 2"):
        read_results(tmp_path)
    path.write_bytes(content.replace(b'"scenario"', b'"scenery"', 1))
    with pytest.raises(InputError, match="line 1 is damaged"):
        read_results(tmp_path)


@pytest.mark.parametrize(
    ("original", "replacement", "message"),
    [
        ('"seed": 1', '"seed": "1"', r"line 1 is damaged \(scenario.seed is not an integer"),
        ('"start_us"', '"start"', r"line 2 is damaged \(start_us is missing"),
        ('"departed": 0', '"departed": true', "line 2 .*truth.departed is not an integer"),
        ('"inventory": {', '"inventory": [], "other": {', "line 2 .*inventory is not an object"),
        (
            '{"departed": [',
            '{"departed": [null, ',
            "line 3 .*ece.interval.departed.0 is not a number",
        ),
        ('{"round": 2', '["round", 2', r"line 3 is damaged \(not a JSON object"),
        ('"end": {', '"end": {"notes": "text", ', "line 4 .*end.notes is not an array"),
    ],
)
def test_read_results_invalid_line_names_line_and_key(tmp_path, original, replacement, message):
    run(load("warehouse", {"rounds": 2, "seed": 1}), out=tmp_path)
    path = tmp_path / "results.jsonl"
    path.write_text(path.read_text().replace(original, replacement, 1))
    with pytest.raises(InputError, match=message):
        read_results(tmp_path)


def test_read_results_unknown_keys_are_preserved(tmp_path):
    run(load("warehouse", {"rounds": 1}), out=tmp_path)
    path = tmp_path / "results.jsonl"
    path.write_text(path.read_text().replace('{"round": 1', '{"extra": [1], "round": 1'))
    assert read_results(tmp_path).rounds[0]["extra"] == [1]
