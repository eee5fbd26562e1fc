"""Synthesize the IQ samples that a reader receives in one slot, from the end of its command."""

from gen2emu.phy.iq.timeline import Timeline


def generate_random_bits(rng, length):
    return "".join(map(str, rng.integers(2, size=length)))


def synthesize_slot_samples(link, rate_hz, replies, noise, seed=0, offset_hz=0.0):
    """Return the samples of `replies`, a list of (bits, Backscatter), over a full RN16 slot."""
    timeline = Timeline(link, lead_us=0)
    for bits, backscatter in replies:
        timeline.reply(bits, backscatter)
    latest_end_us = link.t1_range_us[1] + link.reply_us(16) / (1 - link.blf_tolerance)
    timeline.now_us = max(timeline.now_us, latest_end_us + link.reply_wait_us)
    return timeline.received(rate_hz, 10 - 20j, noise, offset_hz, seed)
