from .commands import build_command as build_command, parse_command as parse_command
from .crc import crc_bits as crc_bits
from .link_profiles import LINKS as LINKS
from .replies import parse_reply as parse_reply
from .timing import Link as Link
