import pytest

from gen2emu.base.errors import InputError
from gen2emu.phy.link_profiles import resolve_link


def test_resolve_link_misspelled_name_suggests_closest():
    with pytest.raises(InputError, match="Did you mean nominal"):
        resolve_link("nominl")
