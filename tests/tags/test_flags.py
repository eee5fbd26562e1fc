import pytest
from in_process_readers import connect_reader

from gen2emu.tags import Population


@pytest.mark.parametrize(
    ("session", "carrier_off_s", "idle_s", "is_retained"),
    [
        (0, 0, 1000, True),
        (0, 0.001, 0, False),
        (1, 0, 1.9, True),
        (1, 0, 2.1, False),
        (1, 1.9, 0, True),
        (1, 1.1, 1, False),
        (2, 0, 1000, True),
        (2, 9.9, 1000, True),
        (2, 10.1, 0, False),
        (3, 9.9, 0, True),
        (3, 10.1, 0, False),
    ],
)
def test_session_flag_persistence_matches_standard(session, carrier_off_s, idle_s, is_retained):
    reader = connect_reader(Population(5), "fm0-256")
    reader.identify(session=session)
    if carrier_off_s:
        reader.carrier_off(carrier_off_s * 1e6)
        assert reader.identify().identified == 0
        reader.carrier_on()
    reader.idle(idle_s * 1e6)
    assert reader.identify(session=session, reset=False).identified == (0 if is_retained else 5)
