"""Every program in examples/ is short, and runs."""

import runpy
from pathlib import Path

import pytest

EXAMPLE_PATHS = sorted((Path(__file__).parents[1] / "examples").glob("*.py"))


@pytest.mark.parametrize("path", EXAMPLE_PATHS, ids=lambda path: path.stem)
def test_example_is_under_40_lines_and_prints_result(path, tmp_path, monkeypatch, capsys):
    assert len(path.read_text("utf-8").splitlines()) < 40
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(path), run_name="__main__")
    assert capsys.readouterr().out.strip()
