"""The public interface of reader protocols."""

from ..reader.protocol.protocol_reader import (
    ProtocolReader as ProtocolReader,
    ReaderProtocol as ReaderProtocol,
)
from ..reader.protocol.replies import (
    FrameReplies as FrameReplies,
    ProtocolStalled as ProtocolStalled,
    TimeLimitReached as TimeLimitReached,
)
from ..reader.state import SlotOutcome as SlotOutcome
