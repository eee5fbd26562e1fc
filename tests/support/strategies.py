"""Hypothesis strategies of valid and invalid values for the keys that every scenario has."""

from hypothesis import strategies as st

_TYPICAL_NUMBERS = [0, 1, 2, 3, 7, 15, 16, 255, 1e-9, 0.001, 0.3, 0.5, 0.999, 25.0, 1e3]
_EXTREME_NUMBERS = [
    -1,
    1e6,
    2**32 - 1,
    2**32,
    2**63,
    2**64,
    10**400,
    1e300,
    float("inf"),
    float("nan"),
]
WRONG_TYPE_VALUES = [True, False, "", "x", "0", "µ", [], [1], [[]], {}, {"a": 1}, None]
_LINKS = ["nominal", "fm0-40", "e710-241", {"tari_us": 6.25, "rtcal_us": 16, "trcal_us": 34}]
_POLICIES = ["nn", "ilcm", "q-algorithm", "adaptive", "oracle", "bayes", "lower-bound", "vogt"]
_HEX_STRINGS = ["", "3", "3000", "FFFFFFFF", "30" * 62, "30" * 64]
_BANKS = ["reserved", "epc", "tid", "user"]

numbers = st.sampled_from(_TYPICAL_NUMBERS) | st.sampled_from(_TYPICAL_NUMBERS + _EXTREME_NUMBERS)


def sample_from(*values):
    return st.sampled_from(values)


filters = st.fixed_dictionaries(
    {"mask": sample_from(*_HEX_STRINGS)},
    optional={
        "bank": sample_from(*_BANKS),
        "pointer": numbers,
        "length": numbers,
        "action": numbers,
        "target": sample_from("s0", "s1", "sl"),
        "truncate": st.booleans(),
    },
)
operations = st.fixed_dictionaries(
    {"op": sample_from("read", "write", "block-write", "block-erase", "lock", "kill")},
    optional={
        "bank": sample_from(*_BANKS),
        "pointer": numbers,
        "words": numbers,
        "data": sample_from(*_HEX_STRINGS),
        "password": sample_from("", "FFFFFFFF"),
        "locks": sample_from({"epc": "locked"}, {"kill": "permalocked"}),
    },
)
STRATEGIES_BY_KEY = {
    "population.tags": sample_from(0, 1, 2, 300),
    "population.epcs": st.lists(sample_from(*_HEX_STRINGS), max_size=3),
    "population.arrivals_per_round": sample_from(0.5, 200),
    "population.user": sample_from(*_HEX_STRINGS),
    "population.kill_password": sample_from(*_HEX_STRINGS),
    "population.access_password": sample_from(*_HEX_STRINGS),
    "reader.link": sample_from(*_LINKS),
    "reader.q_estimator": sample_from(*_POLICIES),
    "reader.identify": sample_from("all", "new", "none"),
    "reader.target": sample_from("a", "b", "dual"),
    "reader.carrier_in_pause": st.booleans(),
    "reader.filters": st.lists(filters, max_size=2),
    "reader.access": st.lists(operations, max_size=2),
    "churn.estimators": st.lists(sample_from("ece", "cce", "ace", "marks"), max_size=3),
    "churn.fingerprints": st.booleans(),
    "churn.capture": sample_from("detect", "present", "absent"),
    "churn.frame": sample_from(*_TYPICAL_NUMBERS, 2**32),
} | {
    f"{table}.{key}".lstrip("."): numbers
    for table, keys in {
        "": "seed version",
        "population": "departures_per_round",
        "reader": "initial_q q_step compute_us session budget_s pause_s",
        "churn": "error tolerance confidence observed key reply_bits session persistence_s",
        "chip": "epc_words user_words s1_persistence_s persistence_s t2_limit_tpri write_ms "
        "clock_variation t1_variation",
        "faults": "ack_delay_us silence_wait_us blf_drift_per_s bit_error_rate",
    }.items()
    for key in keys.split()
}
