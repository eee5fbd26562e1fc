import pytest
from sites import load_read_columns

from gen2emu.reader import Reader
from gen2emu.scenarios import InProcess, from_dict, run
from gen2emu.tags import Population

EPC = "3074AA10B2C3D4E500000285"
EPC_BITS = f"{int(EPC, 16):096b}"


# After a mask of 85 bits, the reply is as long as that of an empty EPC.
@pytest.mark.parametrize("mask_length", [8, 84, 85, 96])
def test_send_ack_after_truncating_select_returns_epc(mask_length):
    reader = Reader(InProcess(Population([EPC])))
    reader.send("Select", target=4, bank=1, pointer=32, mask=EPC_BITS[:mask_length], truncate=True)
    reply = reader.send("ACK", rn16=reader.send("Query", q=0, sel=3)["rn16"])
    assert reply.parsed.fields == {"truncated": EPC_BITS[mask_length:], "epc": EPC}


def test_export_reads_truncated_reply_of_32_bits_restores_epc(tmp_path):
    select_filter = {"mask": EPC, "length": 85, "truncate": True}
    document = {"rounds": 1, "population": {"epcs": [EPC]}, "reader": {"filters": [select_filter]}}
    run(from_dict(document), out=tmp_path)
    assert list(load_read_columns(tmp_path)["epc"]) == [EPC]
