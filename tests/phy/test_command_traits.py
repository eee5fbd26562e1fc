import numpy as np
import pytest
from numba import njit

from gen2emu.phy import command_traits
from gen2emu.phy.command_traits import COMMAND_TRAITS, is_access_command
from gen2emu.phy.commands import COMMANDS, CommandKind

SLOT_COMMANDS = "Query Scan QueryRep QueryAdjust"
DELAYED_COMMANDS = "Write Kill Lock BlockWrite BlockErase"
COMMANDS_BY_TRAIT = {
    "opens_round": "Query Scan",
    "continues_round": "QueryRep QueryAdjust",
    "opens_slot": SLOT_COMMANDS,
    "has_session_field": "Query QueryRep QueryAdjust",
    "is_access_command": f"Req_RN Read Access {DELAYED_COMMANDS}",
    "is_block_command": "BlockWrite BlockErase",
    "is_cover_coded": "Write Kill Access",
    "has_immediate_reply": f"{SLOT_COMMANDS} ACK Req_RN Read Access",
    "has_delayed_reply": DELAYED_COMMANDS,
    "expects_reply": f"{SLOT_COMMANDS} ACK Req_RN Read Access {DELAYED_COMMANDS}",
}
SENTINELS = [-1, CommandKind.INVALID.value, len(CommandKind), 63]


@pytest.mark.parametrize(("trait", "expected_names"), COMMANDS_BY_TRAIT.items())
def test_trait_predicate_each_kind_matches_standard(trait, expected_names):
    predicate = getattr(command_traits, trait)
    names = {COMMANDS[kind].name for kind in COMMANDS if predicate(kind)}
    assert names == set(expected_names.split())
    assert not any(map(predicate, SENTINELS))


@pytest.mark.parametrize("trait", COMMAND_TRAITS.dtype.names)
def test_command_traits_column_matches_predicate(trait):
    kinds = np.arange(len(CommandKind), dtype=np.int8)
    assert COMMAND_TRAITS[trait][kinds].tolist() == list(map(getattr(command_traits, trait), kinds))


def test_trait_predicate_compiled_matches_interpreted():
    compiled_predicate = njit(lambda kind: is_access_command(kind))
    for kind in [*range(len(CommandKind)), *SENTINELS]:
        assert compiled_predicate(kind) == is_access_command(kind)
        assert compiled_predicate(np.int8(kind)) == is_access_command(kind)
    assert compiled_predicate(CommandKind.READ)
