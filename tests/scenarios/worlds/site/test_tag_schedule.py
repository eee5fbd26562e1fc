"""Groups, paths, events and EPC lists of a site."""

import numpy as np
import pytest
from scipy import stats
from sites import (
    get_columns,
    make_group,
    make_site,
    simulate_tag_rows,
)

from gen2emu.base.errors import InputError
from gen2emu.scenarios import (
    load,
    run,
    tags_of,
)

EPCS = ["3074257BF7194E4000001A85", "000000000000000000001234", "E2001234"]
SITE_TOML = """duration_s = 0.2
[[antennas]]
position = [0, 0, 1]
facing = [1, 0, 0]
[[groups]]
position = [2, 0, 1]
orientation = "best"
epcs = "stock.csv"
"""


def test_group_epcs_match_tag_data_standard_examples():
    shirts = make_group(
        2, sgtin={"company": "0614141", "item": "812345", "filter": 3}, first_serial=6789
    )
    pallet = make_group(
        2, sscc={"company": "0614141", "extension": 1, "filter": 3}, first_serial=234567890
    )
    assert [(row["epc"], row["reads"]) for row in simulate_tag_rows(shirts, pallet)] == [
        ("3074257BF7194E4000001A85", 1),
        ("3174257BF4499602D2000000", 1),
    ]


def test_groups_with_same_product_have_distinct_serials():
    shirts = make_group(2, tags=20, sgtin={"item": "812345"})
    assert (
        len({row["epc"] for row in simulate_tag_rows(shirts, shirts, make_group(2, tags=20))}) == 60
    )


def load_site_with_epc_file(tmp_path, content):
    (tmp_path / "stock.csv").write_bytes(content.encode())
    (tmp_path / "site.toml").write_text(SITE_TOML)
    return load(tmp_path / "site.toml")


@pytest.mark.parametrize(
    "content",
    [
        "\n".join(EPCS),
        "\ufeffEPC\r\n" + "\r\n\r\n".join(EPCS).lower() + "\r\n",
        "Stock of bay 4\n\nName;Tag ID\n" + "".join(f'"a;b";="{epc}"\n' for epc in EPCS),
        "".join(f"0x{epc},jeans\n" for epc in EPCS),
        "".join(f"jeans,12,{epc}\n" for epc in EPCS),
        "1234,3074257BF7194E4000001A85\n1235,000000000000000000001234\n1236,E2001234\n",
    ],
)
def test_epc_file_common_csv_dialects_are_accepted(tmp_path, content):
    table = tags_of(run(load_site_with_epc_file(tmp_path, content)))
    assert (table["epc"].to_pylist(), table["cause"].null_count) == (EPCS, 3)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("EPC\n", "lists no EPCs"),
        ("Name,EPC\ncap,E2001234\nTotal,\n", "line 3.*remove that row"),
        ("EPC\nE2001234\n3.00833E+23\n", "line 3.*rounded by a spreadsheet"),
        ("EPC\nE2001234\nE200123\n", "line 3.*whole words"),
        (f"{EPCS[0]}\n1234\n", "line 2.*lost its leading zeros"),
        (f"{EPCS[0]},{EPCS[1]}\n" * 2, "2 columns that could be EPCs"),
    ],
)
def test_epc_file_invalid_row_error_names_line(tmp_path, content, message):
    with pytest.raises(InputError, match=f"(?s)site.toml, line 8.*stock.csv.*{message}"):
        load_site_with_epc_file(tmp_path, content)


def test_arrivals_use_listed_epcs_in_order():
    events = [{"kind": "arrival", "every_s": 0.04}]
    tag_rows = simulate_tag_rows(make_group(2, tags=None, epcs=EPCS), events=events)
    assert [(row["epc"], row["arrived_s"]) for row in tag_rows] == [
        *zip(EPCS, (0, 0.04, 0.08), strict=True)
    ]


def test_timed_events_appear_in_ground_truth():
    events = [
        {"kind": "arrival", "tags": 5, "every_s": 1, "from_s": 0.5, "until_s": 2.5},
        {"kind": "departure", "tags": 3, "at_s": 1.2},
        {"kind": "theft", "tags": 1000, "at_s": 2.5},
    ]
    result = run(
        make_site(make_group(2, tags=20), events=events, duration_s=4, reader={"identify": "all"})
    )
    counts = [(report["truth"]["present"], report["truth"]["stolen"]) for report in result.rounds]
    assert counts == [(20, 0), (25, 0), (27, 0), (0, 27)]
    assert [report["inventory"]["identified"] for report in result.rounds] == [25, 30, 27, 0]
    for row in tags_of(result).to_pylist():
        assert row["left_s"] == (2.5 if row["stolen"] else 1.2)
        assert row["arrived_s"] < row["first_read_s"] <= row["last_read_s"] < row["left_s"]


def test_poisson_arrivals_have_exponential_gaps():
    events = [{"kind": "arrival", "per_s": 2000, "from_s": 1}]
    result = run(make_site(make_group(500, tags=None), events=events, duration_s=2))
    arrived_s = get_columns(tags_of(result))["arrived_s"]
    assert len(arrived_s) == pytest.approx(2000, abs=150) and arrived_s.min() >= 1
    assert stats.kstest(np.diff(arrived_s), stats.expon(scale=1 / 2000).cdf).pvalue > 0.01


@pytest.mark.parametrize(
    ("at_end", "left_s", "powered_s"),
    [("leave", 1, 0.5), ("stay", None, 2.5), ("repeat", None, 1.5)],
)
def test_group_at_end_setting_determines_departure_and_powered_time(at_end, left_s, powered_s):
    approaching_group = make_group(
        0, position=None, path=[[29.5, 0, 1], [9.5, 0, 1]], speed_m_per_s=20, at_end=at_end
    )
    (row,) = simulate_tag_rows(approaching_group, duration_s=3)
    assert (row["left_s"], row["powered_s"]) == (left_s, pytest.approx(powered_s, abs=0.04))


def test_moving_antenna_power_peaks_at_closest_approach():
    moving_antenna = {"path": [[0, -50, 1], [0, 50, 1]], "speed_m_per_s": 50, "facing": [1, 0, 0]}
    tag_rows = simulate_tag_rows(
        make_group(3, -25), make_group(3, 25), antennas=[moving_antenna], duration_s=2
    )
    assert [row["best_s"] for row in tag_rows] == pytest.approx([0.5, 1.5], abs=0.01)


def test_group_draws_are_independent_of_reader_and_other_groups():
    def draw_group(*other_groups, **tables):
        jeans = make_group(2, name="jeans", tags=30, size=[1, 1, 1], loss_db=[0, 9])
        events = [{"kind": "theft", "group": "Jeans", "per_s": 50}]
        tag_rows = simulate_tag_rows(*other_groups, jeans, events=events, **tables)
        return [
            (row["x_m"], row["loss_db"], row["left_s"])
            for row in tag_rows
            if row["group"] == "jeans"
        ]

    assert (
        draw_group()
        == draw_group(make_group(5, tags=9), reader={"link": "nominal"})
        != draw_group(seed=2)
    )
