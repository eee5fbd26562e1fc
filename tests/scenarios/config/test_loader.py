import pytest

from gen2emu.base.errors import InputError
from gen2emu.scenarios import from_dict, load
from gen2emu.scenarios.config.loader import list_bundled_names

CLEAN_TEXT = 'seed = 3\n\n[population]\ntags = 100\n\n[reader]\nlink = "fm0-40"\nidentify = "new"\n'


@pytest.fixture
def write_scenario(tmp_path):
    def write_file(content):
        path = tmp_path / "dock.toml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write_file


@pytest.mark.parametrize("name", list_bundled_names())
def test_from_dict_restores_model_dump(name):
    stored = load(name).model_dump(mode="json")
    assert from_dict(stored).model_dump(mode="json") == stored


@pytest.mark.parametrize(
    "variant_text",
    [
        CLEAN_TEXT.replace("\n", "\r\n"),
        CLEAN_TEXT.replace("\n", "\r"),
        "\ufeff" + CLEAN_TEXT,
        CLEAN_TEXT.upper(),
        CLEAN_TEXT.replace("100", "1e2").replace("\n[", "\n\n  ["),
        CLEAN_TEXT.replace("100", '"100"'),
    ],
)
def test_load_accepts_line_ending_case_and_number_variants(write_scenario, variant_text):
    assert load(write_scenario(variant_text)) == load(write_scenario(CLEAN_TEXT))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("tags", "tgas", "line 4: there is no key population.tgas. Did you mean tags"),
        ("[reader]", "[raeder]", "line 6: there is no key raeder. Did you mean reader"),
        (
            "seed",
            "identify",
            r"line 1: identify is misplaced .* key identify under \[reader\]",
        ),
        (
            "100",
            "100\nrounds = 2",
            "line 5: population.rounds is misplaced .* at the top",
        ),
        ("100", "-1", "line 4: population.tags is -1, but it must be greater than or equal to 0"),
        ("100", "1.5", "line 4: population.tags is 1.5, but it must be a valid integer"),
        ("100", "true", "line 4: .* not true or false"),
        ("100", "1e9", "line 4: .* less than or equal to 20000000"),
        ("100", "100\narrivals_per_round = nan", "line 5: .*arrivals_per_round is nan"),
        ("100", "100\narrivals_per_round = 1e7", "past the limit of 20,000,000 tags"),
        ("tags = 100", "epcs = ['3000', 'XYZ']", "line 4: population.epcs.1 is 'XYZ'"),
        ("tags = 100", "", "Add tags = 100"),
        ("fm0-40", "fm0-4", "line 7: .* Did you mean fm0-40"),
        ('"new"', '"nwe"', "line 8: reader.identify is 'nwe'. Did you mean new"),
        ('"new"', "new", r"at line 8, column 12\). .* text in quotes"),
        (
            '"fm0-40"',
            "{tari_us = 40, rtcal_us = 100, trcal_us = 200}",
            "line 7: .* Try tari_us = 25",
        ),
        ('"fm0-40"', "{tari = 25}", "there is no key reader.link.tari. Did you mean tari_us"),
        (
            '"new"',
            '"new"\n[[reader.filters]]\nmask="3"\n[[reader.filters]]\nmask="G"',
            "line 11: .*not hex",
        ),
        ("seed = 3", "seed =\xa03", r"The line is 'seed =\\xa03'"),
        ("seed = 3", "seed = " + "9" * 5000, "thousands of digits"),
        ("seed = 3", "version = 2", "reads scenarios of version 1. Upgrade"),
        ("seed = 3", "seed = " + "[" * 5000, "nested too deeply"),
    ],
)
def test_load_invalid_value_names_location_and_fix(write_scenario, old, new, message):
    with pytest.raises(InputError, match=f"dock.toml.*{message}"):
        load(write_scenario(CLEAN_TEXT.replace(old, new)))


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("[antennas]\nposition = [0, 0, 1]", r"must be a list. Write \[\[antennas]] above each"),
        ("[[reader]]\nsession = 1", r"one table. Write \[reader], or \[\[readers]] for several"),
        ("[[group]]\ntags = 1", "line 2: there is no key group. Did you mean groups"),
        ("[[groups]]\nsgtin = 'x'", "line 3: groups.0.sgtin is 'x', but it must be a table of co"),
        ("[population]\nepcs = '3000'", r"population.epcs must be a list. Write it in \[ ]"),
    ],
)
def test_load_rejects_table_of_wrong_shape(write_scenario, table, message):
    with pytest.raises(InputError, match=message):
        load(write_scenario(f"duration_s = 1\n{table}"))


def test_load_rejects_utf16(write_scenario):
    with pytest.raises(InputError, match="Save it as UTF-8"):
        load(write_scenario(CLEAN_TEXT.encode("utf-16")))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["warehous"], "Did you mean warehouse"),
        (["warehouse", "--set", "reader.lnk=nominal"], "--set: there is no key reader.lnk"),
        (["warehouse", "--set", "rounds"], "key=value"),
        (
            ["warehouse", "--set", "seed.x=1"],
            "--set seed.x: there is no such key. 1 is one value",
        ),
        (["dock-door", "--set", "groups.palet.tags=1"], "or name one of pallet, staged"),
        (["warehouse", "--set", "population.tags=1,000"], "written like 1000"),
        (["warehouse", "--set", "rounds=0"], "--set: rounds is 0"),
    ],
)
def test_run_invalid_arguments_exit_2_with_json_error(cli, arguments, message):
    outcome = cli("run", *arguments, "--in-process", "--json")
    assert outcome.status == 2 and message in outcome.err and message in outcome.json["error"]


def test_main_suggests_closest_command(cli):
    outcome = cli("adit", "door")
    assert outcome.status == 2 and "Did you mean audit?" in outcome.err


def test_load_line_numbers_ignore_unicode_line_separator(write_scenario):
    with pytest.raises(InputError, match=r"line 3: population\.tags"):
        load(write_scenario("# pasted\u2028text\n[population]\ntags = -1\n"))
