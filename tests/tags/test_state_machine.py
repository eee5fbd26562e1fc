"""Every cell of the standard's state tables (annex B), for one tag with both passwords set."""

import pytest
from in_process_readers import connect_reader

from gen2emu.tags import Chip, Population

KILL_PASSWORD, ACCESS_PASSWORD = 0xDEADC0DE, 0xACCEC0DE
STATES = ["ready", "arbitrate", "reply", "acknowledged", "open", "secured", "killed"]


class TagDriver:
    """A reader and a single tag, which starts in `state` of session 2."""

    def __init__(self, state):
        self.population = Population()
        self.population.add(
            1, kill_password=f"{KILL_PASSWORD:08X}", access_password=f"{ACCESS_PASSWORD:08X}"
        )
        self.reader = connect_reader(self.population, "fm0-256")
        self.send, self.rn16_or_handle = self.reader.send, 0
        state_index = STATES.index(state)
        if state_index >= STATES.index("arbitrate"):
            self.rn16_or_handle = self.send("Query", session=2, q=0)["rn16"]
        if state == "arbitrate":
            self.send("NAK")
        if state_index >= STATES.index("acknowledged"):
            self.send("ACK", rn16=self.rn16_or_handle)
        if state_index >= STATES.index("open"):
            self.rn16_or_handle = self.send("Req_RN", rn16=self.rn16_or_handle)["rn16"]
        if state == "secured":
            self.send_password("Access", ACCESS_PASSWORD)
        if state == "killed":
            self.send_password("Kill", KILL_PASSWORD)
        assert self.tag.state == state

    @property
    def tag(self):
        return self.population.inspect(0)

    def send_with_handle(self, name, **fields):
        return self.send(name, handle=self.rn16_or_handle, **fields)

    def send_cover_coded(self, name, field, value, **fields):
        """Send an access command. If the tag has a handle, first request a code for `value`."""
        if self.tag.state in ("open", "secured"):
            value ^= self.send("Req_RN", rn16=self.rn16_or_handle)["rn16"]
        return self.send_with_handle(name, **fields, **{field: value})

    def send_password(self, name, password):
        self.send_cover_coded(name, "password", password >> 16)
        return self.send_cover_coded(name, "password", password & 0xFFFF)

    def interrupt_password(self, name, **fields):
        """Send command `name` after the first half of the access password."""
        self.send_cover_coded("Access", "password", ACCESS_PASSWORD >> 16)
        return self.send(name, **fields)


USER_BANK_ADDRESS = {"bank": 3, "pointer": 0}
# A cell is the next state ("-" if unchanged), then ":" and the reply, then "!" if the flag inverts.
# Columns: ready, arbitrate, reply, acknowledged, open, secured. A killed tag ignores every event.
STATE_TABLE = {
    "Query, other session": (
        lambda driver: driver.send("Query", session=3, q=0),
        "reply:RN16 reply:RN16 reply:RN16 reply:RN16 reply:RN16 reply:RN16",
    ),
    "Query, same session": (
        lambda driver: driver.send("Query", session=2, q=0),
        "reply:RN16 reply:RN16 reply:RN16 ready! ready! ready!",
    ),
    "Query for B": (
        lambda driver: driver.send("Query", session=2, target=1, q=0),
        "ready ready ready reply:RN16! reply:RN16! reply:RN16!",
    ),
    "Query for SL": (
        lambda driver: driver.send("Query", sel=3),
        "ready ready ready ready ready ready",
    ),
    "Query, later slot": (lambda driver: driver.send("Query", q=15), "arbitrate " * 6),
    "QueryRep": (
        lambda driver: driver.send("QueryRep", session=2),
        "- - arbitrate ready! ready! ready!",
    ),
    "QueryRep, other session": (lambda driver: driver.send("QueryRep", session=1), "- - - - - -"),
    "QueryAdjust": (
        lambda driver: driver.send("QueryAdjust", session=2, updn=0b011),
        "- reply:RN16 reply:RN16 ready! ready! ready!",
    ),
    "QueryAdjust, other session": (
        lambda driver: driver.send("QueryAdjust", session=1),
        "- - - - - -",
    ),
    "QueryAdjust, invalid UpDn": (
        lambda driver: driver.send("QueryAdjust", session=2, updn=7),
        "- - - - - -",
    ),
    "ACK": (
        lambda driver: driver.send("ACK", rn16=driver.rn16_or_handle),
        "- - acknowledged:EPC -:EPC -:EPC -:EPC",
    ),
    "ACK, invalid": (
        lambda driver: driver.send("ACK", rn16=driver.rn16_or_handle ^ 1),
        "- - " + "arbitrate " * 4,
    ),
    "NAK": (lambda driver: driver.send("NAK"), "- - " + "arbitrate " * 4),
    "Req_RN": (
        lambda driver: driver.send("Req_RN", rn16=driver.rn16_or_handle),
        "- - arbitrate open:Handle -:Handle -:Handle",
    ),
    "Req_RN, invalid": (
        lambda driver: driver.send("Req_RN", rn16=driver.rn16_or_handle ^ 1),
        "- - arbitrate - - -",
    ),
    "Select": (
        lambda driver: driver.send("Select", target=4, mask="", **USER_BANK_ADDRESS),
        "ready " * 6,
    ),
    "Select, invalid target": (
        lambda driver: driver.send("Select", target=5, mask="", **USER_BANK_ADDRESS),
        "- - - - - -",
    ),
    "Read": (
        lambda driver: driver.send_with_handle("Read", **USER_BANK_ADDRESS),
        "- - arbitrate arbitrate -:Data -:Data",
    ),
    "Read, overrun": (
        lambda driver: driver.send_with_handle("Read", bank=2, pointer=6),
        "- - arbitrate arbitrate -:Error -:Error",
    ),
    "Read, invalid handle": (
        lambda driver: driver.send("Read", handle=driver.rn16_or_handle ^ 1, **USER_BANK_ADDRESS),
        "- - arbitrate arbitrate - -",
    ),
    "Write": (
        lambda driver: driver.send_cover_coded("Write", "data", 1, **USER_BANK_ADDRESS),
        "- - arbitrate arbitrate -:Success -:Success",
    ),
    "Write, locked": (
        lambda driver: driver.send_cover_coded("Write", "data", 1, bank=2, pointer=0),
        "- - arbitrate arbitrate -:Error -:Error",
    ),
    "BlockWrite": (
        lambda driver: driver.send_with_handle("BlockWrite", data=[1], **USER_BANK_ADDRESS),
        "- - arbitrate arbitrate -:Success -:Success",
    ),
    "BlockWrite, no words": (
        lambda driver: driver.send_with_handle("BlockWrite", data=[], **USER_BANK_ADDRESS),
        "- - - - - -",
    ),
    "BlockErase": (
        lambda driver: driver.send_with_handle("BlockErase", words=1, **USER_BANK_ADDRESS),
        "- - arbitrate arbitrate -:Success -:Success",
    ),
    "Lock": (
        lambda driver: driver.send_with_handle("Lock", mask=3, action=2),
        "- - arbitrate arbitrate - -:Success",
    ),
    "Access": (
        lambda driver: driver.send_password("Access", ACCESS_PASSWORD),
        "- - arbitrate arbitrate secured:Handle -:Handle",
    ),
    "Access, invalid": (
        lambda driver: driver.send_password("Access", 1),
        "- - " + "arbitrate " * 4,
    ),
    "Kill": (
        lambda driver: driver.send_password("Kill", KILL_PASSWORD),
        "- - arbitrate arbitrate killed:Success killed:Success",
    ),
    "Kill, invalid": (lambda driver: driver.send_password("Kill", 1), "- - " + "arbitrate " * 4),
    "QueryRep between halves": (
        lambda driver: driver.interrupt_password("QueryRep", session=2),
        "- - " + "arbitrate " * 4,
    ),
    "Query between halves": (
        lambda driver: driver.interrupt_password("Query", session=2, q=0),
        "reply:RN16 reply:RN16 reply:RN16 reply:RN16 ready! ready!",
    ),
    "T2 timeout": (lambda driver: driver.reader.idle(100), "- - arbitrate arbitrate - -"),
    "Invalid CRC": (lambda driver: driver.reader.send_bits("1000" + "0" * 18), "- - - - - -"),
    "Unsupported": (lambda driver: driver.reader.send_bits("11010100" + "0" * 50), "- - - - - -"),
    "Power cycle": (
        lambda driver: driver.reader.carrier_off() or driver.reader.carrier_on(),
        "ready " * 6,
    ),
}


@pytest.mark.parametrize("event", STATE_TABLE)
def test_handle_command_matches_state_table_row(event):
    apply_event, cells = STATE_TABLE[event]
    actual, expected = {}, {}
    for state, cell in zip(STATES, [*cells.split(), "-"], strict=True):
        driver = TagDriver(state)
        reply = apply_event(driver)
        actual[state] = (driver.tag.state, reply and reply.parsed.name, driver.tag.sessions[2])
        next_state, _, reply_name = cell.rstrip("!").partition(":")
        expected_flag = "B" if cell.endswith("!") else "A"
        expected_state = state if next_state == "-" else next_state
        expected[state] = (expected_state, reply_name or None, expected_flag)
    assert actual == expected


@pytest.mark.parametrize(
    ("limit_tpri", "wait_tpri", "expects_reply"),
    [(20, 20, True), (20, 20.01, False), (32, 31.9, True), (32, 32.1, False)],
)
def test_ack_gets_reply_only_within_t2_limit(limit_tpri, wait_tpri, expects_reply):
    reader = connect_reader(Population(1, chip=Chip(t2_limit_tpri=limit_tpri)), "fm0-256")
    rn16 = reader.send("Query", q=0)["rn16"]
    reply = reader.send("ACK", rn16=rn16, wait_us=wait_tpri * reader.link.tpri_us)
    assert (reply is not None) == expects_reply
