from gen2emu.phy.channel_plans import CHANNEL_PLANS


def test_channel_plans_frequencies_match_regulations():
    fcc, etsi = CHANNEL_PLANS["fcc"].channels_khz, CHANNEL_PLANS["etsi"].channels_khz
    assert (len(fcc), fcc[0], fcc[-1]) == (50, 902_750, 927_250)
    assert etsi == tuple(864_900 + 200 * channel for channel in (4, 7, 10, 13))
