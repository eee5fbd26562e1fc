"""LLRP 1.0.1 framing, for the code that reads or writes bytes without the codec."""

import struct

MESSAGE_HEADER = struct.Struct(">HII")  # version and type, length, message ID
TLV_HEADER = struct.Struct(">HH")  # a parameter's type and length
TV_FLAG = 0x80  # marks the one-byte type of a parameter that has no length field
PROTOCOL_VERSION = 1  # LLRP 1.0.1
TYPE_BITS = 10  # width of a message's or TLV parameter's type; a message's version precedes it
