"""Generate seeded random scenarios without faults, and audit what their runs store."""

import random

from gen2emu.audit import audit
from gen2emu.phy import LINKS
from gen2emu.scenarios import from_dict, run

_STANDARD_LINKS = [name for name in LINKS if name != "nominal"]
_PASSWORDS = {"access_password": "12345678", "kill_password": "87654321"}
_OPERATIONS = [
    {"op": "read", "bank": "tid", "words": 2},
    {"op": "read", "bank": "epc", "words": 0},
    {"op": "read", "pointer": 200, "words": 1},
    {"op": "read", "password": "00000001"},
    {"op": "write", "data": "BEEF", "password": "12345678"},
    {"op": "write", "bank": "tid", "data": "0000"},
    {"op": "block-write", "data": "1111 2222"},
    {"op": "block-erase", "words": 2},
    {"op": "lock", "locks": {"user": "permalocked"}, "password": "12345678"},
    {"op": "kill", "password": "87654321"},
    {"op": "kill", "password": "00000001"},
]
_EPC_PREFIX = "3034257BF7194E40000000"  # 88 bits, common to the first generated EPCs


def generate_scenario(seed, uses_iq):
    """Return the scenario document for `seed`. With `uses_iq`, its run stores a recording."""
    rng = random.Random(seed)
    reader = {
        "link": rng.choice(_STANDARD_LINKS if uses_iq else list(LINKS)),
        "q_estimator": rng.choice(["adaptive", "q-algorithm", "ilcm"]),
        "session": rng.randrange(4),
        "target": rng.choice(["a", "a", "b", "dual"]),
        "pause_s": rng.choice([0, 0.0005, 0.01]),
        "carrier_in_pause": rng.random() < 0.5,
        "filters": _generate_filters(rng),
        "access": rng.sample(_OPERATIONS, rng.choice([0, 0, 1, 3])),
    }
    scenario = {
        "seed": seed,
        "rounds": rng.choice([2, 3]),
        "population": {"tags": rng.choice([1, 2, 5, 40]), "arrivals_per_round": 1, **_PASSWORDS},
        "reader": reader,
        "chip": {name: rng.choice([0, 0.5, 1]) for name in ("clock_variation", "t1_variation")},
        "churn": rng.choice(
            [
                {"estimators": []},
                {"estimators": ["ece"], "frame": 32, "reply_bits": 1},
                {"estimators": ["ace"], "frame": 32},
                {"estimators": ["marks"], "session": 2 + (reader["session"] == 2)},
            ]
        ),
    }
    if uses_iq:
        scenario["iq"] = {
            "record_s": 0.1,
            "resolve": rng.random() < 0.5,
            "modulation": rng.choice(["dsb-ask", "pr-ask"]),
            "fading": rng.choice(["uniform", "rayleigh"]),
            "snr_db": rng.choice([15, 25, 25, 40]),
            "offset_hz": rng.choice([0, 0, 300]),
        }
    return scenario


def _generate_filters(rng):
    prefix_filter = {"mask": _EPC_PREFIX, "length": rng.choice([0, 8, 21, 60, 85])}
    truncating_filter = prefix_filter | {"truncate": True}
    tid_filter = {"mask": "E2", "bank": "tid"}
    return rng.choice(
        [[], [], [prefix_filter], [truncating_filter], [tid_filter, truncating_filter]]
    )


def find_run_violations(scenario, directory):
    """Run `scenario`, and return (file name, violation) for its trace and any recording."""
    run(from_dict(scenario), out=directory, overwrite=True)
    names = ["trace.arrows", *(["iq.sigmf-meta"] if "iq" in scenario else [])]
    return [(name, violation) for name in names for violation in audit(directory / name).violations]
