"""Regional channel plans: the frequencies, dwell times and power that a reader may use."""

from dataclasses import dataclass

from numpy.random import Generator

_ERP_TO_EIRP_DB = 2.15
_DWELL_MARGIN_S = 0.02  # lets the slot in progress finish when the dwell time expires


@dataclass(frozen=True)
class ChannelPlan:
    """The regulatory limits of one region.

    Attributes:
        name: The key in `CHANNEL_PLANS`.
        channels_khz: The channels' centre frequencies.
        spacing_khz: The distance between adjacent channels.
        is_hopping: Whether a reader visits the channels in pseudo-random order.
        max_dwell_s: The time after which a reader must change channel or stop transmitting.
        default_dwell_s: The dwell time if none is configured.
        off_time_s: The carrier-off time before a reader may reuse the same channel.
        max_eirp_dbm: The limit on radiated power.
    """

    name: str
    channels_khz: tuple[int, ...]
    spacing_khz: int
    is_hopping: bool
    max_dwell_s: float
    default_dwell_s: float
    off_time_s: float
    max_eirp_dbm: float

    def compute_dwell_ns(self, requested_s: float | None) -> int:
        """Return `requested_s` or the default, capped so that `max_dwell_s` is never exceeded."""
        limit_s = self.max_dwell_s - _DWELL_MARGIN_S
        return round(1e9 * min(requested_s or self.default_dwell_s, limit_s))

    def draw_channel_sequence_khz(self, rng: Generator) -> list[int]:
        """Return the channels in order of use: shuffled by `rng` if the plan is hopping."""
        channels_khz = list(self.channels_khz)
        if self.is_hopping:
            rng.shuffle(channels_khz)
        return channels_khz


_FCC_KHZ = tuple(range(902_750, 927_251, 500))
_ETSI_KHZ = (865_700, 866_300, 866_900, 867_500)
_ETSI_UPPER_KHZ = (916_300, 917_500, 918_700)

CHANNEL_PLANS = {
    plan.name: plan
    for plan in (
        ChannelPlan("fcc", _FCC_KHZ, 500, True, 0.4, 0.2, 0, 36),
        ChannelPlan("etsi", _ETSI_KHZ, 600, False, 4, 4, 0.1, 33 + _ERP_TO_EIRP_DB),
        # The upper band's dwell limits are assumed to equal the lower band's.
        ChannelPlan("etsi-upper", _ETSI_UPPER_KHZ, 1200, False, 4, 4, 0.1, 36 + _ERP_TO_EIRP_DB),
    )
}
