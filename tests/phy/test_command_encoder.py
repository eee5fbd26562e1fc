import pytest
from hypothesis import given, strategies as st

from gen2emu.base.errors import InputError
from gen2emu.phy.command_encoder import encode_command, pack_command_bits
from gen2emu.phy.commands import COMMANDS, build_command

FIELD_NAMES = {
    declaration.name: [field.name for field in declaration.fields.subcons]
    for declaration in COMMANDS.values()
    if declaration.name not in ("Select", "BlockWrite")
}
VALUES = st.integers(0, 1) | st.sampled_from([-1, 3, 15, 127, 128, 255, 65535, 65536, 0.5])


@pytest.mark.parametrize("name", FIELD_NAMES)
@given(data=st.data())
def test_encode_command_any_fields_matches_build_command(name, data):
    fields = {field: data.draw(VALUES) for field in FIELD_NAMES[name]}
    fields.pop(data.draw(st.sampled_from([None, None, *fields])), None)
    try:
        expected = pack_command_bits(build_command(name, **fields))
    except InputError:
        with pytest.raises(InputError):
            encode_command(name, fields)
    else:
        assert encode_command(name, fields) == expected


def test_encode_command_unknown_field_raises():
    with pytest.raises(InputError, match="has no field 'q'"):
        encode_command("QueryRep", {"q": 0})
