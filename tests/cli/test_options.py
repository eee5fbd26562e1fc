import click
import pytest

from gen2emu.cli.options import replace_parameter_names


@click.command()
@click.option("--rate", "rate_hz")
@click.option("--format", "format_name")
@click.option("--overwrite", is_flag=True)
def command():
    pass


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Set `rate_hz`, as in `rate_hz=2e6`.", "Set --rate, as in --rate 2e6."),
        ("Pass `overwrite=True`.", "Pass --overwrite."),
        ('Add `format="cf32"`.', "Add --format cf32."),
        ("Set `depth`, or run `gen2emu plan`.", "Set `depth`, or run `gen2emu plan`."),
    ],
)
def test_replace_parameter_names_substitutes_only_known_options(message, expected):
    assert replace_parameter_names(message, command) == expected
