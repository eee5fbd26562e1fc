"""Select filters, which determine the tags that an inventory reads."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, TypeAlias, get_args

from ..base.errors import InputError, suggest_name
from ..phy.bits import hex_to_bits
from ..phy.commands import EPC_BIT_OFFSET, Bank, build_command

BankName: TypeAlias = Literal["reserved", "epc", "tid", "user"]
FlagName: TypeAlias = Literal["s0", "s1", "s2", "s3", "sl"]

MAX_MASK_BITS = 255
# Select actions, named by their effect on matching tags and then on all others. To set a flag is
# to assert SL, or to make a session A.
SET_ELSE_CLEAR, SET_ELSE_KEEP, KEEP_ELSE_CLEAR, CLEAR_ELSE_SET, KEEP_ELSE_SET = 0, 1, 2, 4, 6
# By action: the replacement that also writes the flag of the tags that it would leave unchanged.
_OVERWRITING_ACTIONS = (SET_ELSE_CLEAR,) * 4 + (CLEAR_ELSE_SET,) * 4
_RESERVED_BANK_MESSAGE = "a filter cannot match passwords. Use the bank epc, tid or user."


def validate_choice(name: str, value: str, literal_type: object) -> None:
    """Raise InputError if `value`, of parameter `name`, is not a member of `literal_type`."""
    valid_values = get_args(literal_type)
    if value not in valid_values:
        raise InputError(f"{name} is {value!r}. {suggest_name(str(value), valid_values)}")


@dataclass(frozen=True)
class Filter:
    """One Select command. A tag matches if `bank` contains `mask` at bit address `pointer`.

    Attributes:
        mask: The bits to match, in hex.
        bank: The memory bank: "epc", "tid" or "user".
        pointer: Bit address of the mask. Defaults to 32 (the EPC) in the EPC bank, otherwise 0.
        length: Number of mask bits to match, up to 255. Defaults to all of `mask`.
        action: Select action, 0 to 7. By default, a list of filters matches their union.
        target: The flag to change: "sl", or "s0" to "s3".
        truncate: If True, tags send only the EPC bits after the mask. Requires the default `bank`,
            `pointer` and `target`.

    Raises:
        InputError: If a field is invalid.
    """

    mask: str
    bank: BankName = "epc"
    pointer: int | None = None
    length: int | None = None
    action: int | None = None
    target: FlagName = "sl"
    truncate: bool = False

    def __post_init__(self) -> None:
        validate_choice("bank", self.bank, BankName)
        validate_choice("target", self.target, FlagName)
        max_length = min(len(hex_to_bits(self.mask)), MAX_MASK_BITS)
        length = len(self.mask_bits) if self.length is None else self.length
        if not 0 <= length <= max_length:
            raise InputError(
                f"length is {length}, but this mask allows at most {max_length} bits. "
                f"Set length = {max_length} or less."
            )
        if self.action not in (None, *range(8)):
            raise InputError(f"action is {self.action}, but must be from 0 to 7.")
        is_epc_prefix = self.bank == "epc" and self.bit_address == EPC_BIT_OFFSET
        if self.truncate and not (is_epc_prefix and self.target == "sl"):
            raise InputError(
                "truncate requires a mask that starts at the EPC and targets sl, so that the "
                "reader can restore the EPC. Omit bank, pointer and target."
            )
        self.bits  # noqa: B018  (raises if a Select cannot encode the pointer)

    @property
    def bit_address(self) -> int:
        """`pointer`, or its default for the bank."""
        default_address = EPC_BIT_OFFSET if self.bank == "epc" else 0
        return default_address if self.pointer is None else self.pointer

    @property
    def mask_bits(self) -> str:
        """The first `length` bits of `mask`, as a bit string."""
        return hex_to_bits(self.mask)[: self.length]

    @cached_property
    def bits(self) -> str:
        """The encoded Select command, as a bit string."""
        return build_command(
            "Select",
            target=get_args(FlagName).index(self.target),
            action=self.action or SET_ELSE_CLEAR,
            bank=Bank[self.bank.upper()],
            pointer=self.bit_address,
            mask=self.mask_bits,
            truncate=self.truncate,
        )


def assign_default_actions(filters: Sequence[Filter]) -> list[Filter]:
    """Return `filters`, with each missing action set to OR with earlier filters on that flag."""
    if any(select_filter.truncate for select_filter in filters[:-1]):
        raise InputError("only the last filter can set truncate, because each Select resets it.")
    resolved_filters, earlier_targets = [], set()
    for select_filter in filters:
        is_file_type = select_filter.bit_address == 0 and len(select_filter.mask_bits) == 8
        if select_filter.bank == "reserved" and not is_file_type:  # §6.3.2.12.1.1
            raise InputError(_RESERVED_BANK_MESSAGE)
        if select_filter.action is None and select_filter.target in earlier_targets:
            select_filter = replace(select_filter, action=SET_ELSE_KEEP)
        resolved_filters.append(select_filter)
        earlier_targets.add(select_filter.target)
    return resolved_filters


def make_self_contained(filters: Sequence[Filter], session: int) -> list[Filter]:
    """Return `filters` with actions that make their result in `session` independent of prior SL."""
    for select_filter in filters:
        if select_filter.bank == "reserved":
            raise InputError(_RESERVED_BANK_MESSAGE)
        if select_filter.target not in ("sl", f"s{session}"):
            raise InputError(
                f"a filter on {select_filter.target} has no effect on an inventory in session "
                f"{session}. Omit its target, or set session = {select_filter.target[1]}."
            )
    resolved_filters = assign_default_actions(filters)
    for index, select_filter in enumerate(resolved_filters):
        if select_filter.target == "sl":
            if select_filter.action:
                action = _OVERWRITING_ACTIONS[select_filter.action]
                resolved_filters[index] = replace(select_filter, action=action)
            break
    return resolved_filters


def build_tid_suffix_filter(suffix: int, bit_count: int, action: int) -> Filter:
    """Return a filter for the tags whose 96-bit TID ends in the `bit_count` bits of `suffix`.

    Serial numbers are distributed evenly over the suffixes.
    """
    return Filter(f"{suffix << 32 - bit_count:08X}", "tid", 96 - bit_count, bit_count, action)
