"""Access operations (read, write, erase, lock and kill) on a tag that was just acknowledged."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import accumulate, count
from typing import Any, Literal, NamedTuple, TypeAlias, get_args

import numpy as np
from numpy.typing import NDArray

from ..base.errors import InputError
from ..base.kernel import Record
from ..phy.bits import hex_to_bits, pack_bits
from ..phy.command_fields import ACCESS, KILL, MIN_COMMAND_LENGTHS, WRITE
from ..phy.command_traits import is_cover_coded
from ..phy.commands import COMMAND_KINDS_BY_NAME, Bank, CommandKind, build_command
from ..phy.replies import TagError
from .access_sequencer import AccessStatus
from .filters import BankName, validate_choice
from .results import AccessOutcome, OperationName, TagRead, create_rows
from .state import ACCESS_COMMAND, ACCESS_RESULT, MacPhase, MacStatus
from .transceiver import Transceiver

# In the order of the areas in a Lock payload.
LockArea: TypeAlias = Literal["kill", "access", "epc", "tid", "user"]
# In the order of the two-bit values in a Lock payload.
LockState: TypeAlias = Literal["unlocked", "permaunlocked", "locked", "permalocked"]

MAX_WORDS = 255
_RESULTS_BY_STATUS = {error.value: error.name.lower().replace("_", "-") for error in TagError} | {
    AccessStatus.CORRUPTED.value: "no-reply"
}


@dataclass(frozen=True)
class Operation:
    """One access operation on a tag.

    Attributes:
        op: "read", "write", "block-write", "block-erase", "lock" or "kill".
        bank: The memory bank: "reserved", "epc", "tid" or "user".
        pointer: Start address, in 16-bit words.
        words: Number of words to read or erase, up to 255. Reading 0 reads to the end.
        data: The words to write, in hex.
        password: Eight hex digits: the kill password for "kill", otherwise the access password.
        locks: For "lock", the new state of each area, such as `{"epc": "locked"}`.

    Raises:
        InputError: If a field is invalid, or one that `op` requires is missing.
    """

    op: OperationName
    bank: BankName = "user"
    pointer: int = 0
    words: int = 0
    data: str = ""
    password: str = ""
    locks: Mapping[LockArea, LockState] = field(default_factory=dict)

    def __post_init__(self) -> None:
        validate_choice("op", self.op, OperationName)
        validate_choice("bank", self.bank, BankName)
        for area, lock_state in self.locks.items():
            validate_choice("a key of locks", area, LockArea)
            validate_choice(f"locks.{area}", lock_state, LockState)
        data_length = len(hex_to_bits(self.data))
        min_words = int(self.op == "block-erase")
        if len(hex_to_bits(self.password)) not in (0, 32):
            raise InputError(f"the password {self.password!r} must be eight hex digits.")
        if not 0 <= self.pointer < 2**32:
            raise InputError(f"pointer is {self.pointer}, but must be 0 to 2**32 - 1 words.")
        if not min_words <= self.words <= MAX_WORDS:
            raise InputError(f"words is {self.words}, but must be {min_words} to {MAX_WORDS}.")
        has_valid_data = data_length % 16 == 0 and 0 < data_length <= 16 * MAX_WORDS
        if self.op.endswith("write") and not has_valid_data:
            raise InputError(f"{self.op} requires data: 1 to {MAX_WORDS} words of four hex digits.")
        if self.op == "lock" and not self.locks:
            raise InputError('lock requires locks, such as locks = {epc = "locked"}.')

    def __hash__(self) -> int:
        return hash(
            (self.op, self.bank, self.pointer, self.words, self.data, frozenset(self.locks.items()))
        )


class _AccessCommand(NamedTuple):
    """One command of an operation, and what its success or failure means."""

    name: str
    fields: dict[str, Any]
    silence_result: str = "no-reply"
    word_count: int = 0  # the words that it writes


_REQ_RN = _AccessCommand("Req_RN", {"rn16": 0})


class AccessProgram:
    """The commands of `operations`, encoded for the MAC, and the decoder of their results.

    The commands start with the handle request unless `has_handle`, and omit an access password
    that equals `accepted_password`.

    Attributes:
        commands: The ACCESS_COMMAND records.
        accepted_passwords: By command index, the password that the tag has accepted before it.
    """

    def __init__(
        self, operations: Sequence[Operation], has_handle: bool = False, accepted_password: int = 0
    ) -> None:
        self.operation_count = len(operations)
        self.accepted_passwords: list[int] = []
        self._commands: list[_AccessCommand] = []
        ok_fields, end_indices = [], []
        for operation in operations:
            commands = [] if has_handle or self._commands else [_REQ_RN]
            password = int(operation.password.replace(" ", "") or "0", 16)
            needs_password = operation.op != "kill" and password not in (0, accepted_password)
            commands += _list_password_commands("Access", password) if needs_password else []
            self.accepted_passwords += [accepted_password] * len(commands)
            accepted_password = password if needs_password else accepted_password
            commands += _list_operation_commands(operation, password)
            self._commands += commands
            new_count = len(self._commands) - len(self.accepted_passwords)
            self.accepted_passwords += [accepted_password] * new_count
            word_counts = accumulate(command.word_count for command in commands)
            ok_fields += [(operation.op, word_count) for word_count in word_counts]
            end_indices.append(len(self._commands) - 1)
        # By command index: the operation's name, and the words written if the command succeeds.
        self._ok_fields = np.array(ok_fields, object)
        self.commands = np.zeros(len(self._commands), ACCESS_COMMAND)
        for record, command in zip(self.commands, self._commands, strict=True):
            _encode_command(record, command)
        self.commands["ends_operation"][end_indices] = True
        self.commands["requests_handle"][:1] = not has_handle

    def load_into_mac(self, transceiver: Transceiver, tag_count: int) -> None:
        """Give the MAC these commands, and a result buffer for `tag_count` tags."""
        mac, result_count = transceiver.mac, tag_count * self.operation_count
        if len(mac.access_results) < result_count:
            mac = mac._replace(access_results=np.empty(result_count, ACCESS_RESULT))
        if mac.access_commands is not self.commands:
            mac = mac._replace(access_commands=self.commands)
        transceiver.mac = mac
        transceiver.state["access_result_count"] = 0

    def decode_outcomes(self, results: NDArray[Any]) -> list[AccessOutcome]:
        """Convert one or more ACCESS_RESULT records to outcomes."""
        digit_counts, command_indices = (
            (2 * results["data_size"]).tolist(),
            results["command_index"],
        )
        row_size = max(digit_counts)
        digits = results["data"][:, : row_size // 2].tobytes().hex().upper()
        data = [
            digits[start : start + digit_count] or None
            for start, digit_count in zip(count(0, row_size), digit_counts)
        ]
        names, written_counts = self._ok_fields[command_indices].T.tolist()
        outcomes = create_rows(AccessOutcome, names, ["ok"] * len(data), data, written_counts)
        for index in (results["status"] != AccessStatus.OK.value).nonzero()[0].tolist():
            command, status = self._commands[command_indices[index]], int(results[index]["status"])
            result = _RESULTS_BY_STATUS.get(status, "other")
            result = command.silence_result if status == AccessStatus.SILENT else result
            written_count = written_counts[index] - command.word_count
            outcomes[index] = AccessOutcome(names[index], result, None, written_count)
        return outcomes

    def is_tag_unresponsive(self, result: Record) -> bool:
        """Return True if an ACCESS_RESULT shows that the tag has probably returned to arbitrate."""
        # A tag in the open state ignores a Lock without changing state.
        is_silent = result["status"] == AccessStatus.SILENT.value
        return bool(is_silent) and self._commands[result["command_index"]].name != "Lock"


_create_cached_program = lru_cache(maxsize=64)(AccessProgram)


def get_access_program(
    operations: Sequence[Operation], has_handle: bool = False, accepted_password: int = 0
) -> AccessProgram:
    """Return the cached `AccessProgram` of these arguments."""
    return _create_cached_program(tuple(operations), has_handle, accepted_password)


class Dialogue:
    """Access to one acknowledged tag, valid until the inventory continues.

    An inventory creates one for each read, and passes it to an `access` function.

    Attributes:
        read: The tag's read.
        outcomes: The outcome of each operation so far.
        is_tag_unresponsive: True if the tag failed to reply, so has probably returned to arbitrate.
    """

    def __init__(self, transceiver: Transceiver, read: TagRead) -> None:
        self.read = read
        self.outcomes: list[AccessOutcome] = []
        self.is_tag_unresponsive = False
        self._transceiver = transceiver
        self._has_handle = False
        self._accepted_password = 0

    def run(self, operation: Operation) -> AccessOutcome:
        """Run an operation on the tag, and append its outcome to `outcomes`.

        Args:
            operation: The operation. The handle request and password are sent as needed.

        Returns:
            The outcome. A failure is reported in its `result`, and is not raised.
        """
        transceiver, state = self._transceiver, self._transceiver.state
        program = get_access_program([operation], self._has_handle, self._accepted_password)
        program.load_into_mac(transceiver, 1)
        state["status"], state["phase"] = MacStatus.ADVANCE.value, MacPhase.BEFORE_ACCESS.value
        transceiver.air.run_mac(transceiver.mac)
        results = transceiver.mac.access_results[:1]
        command_index = int(results[0]["command_index"])
        self._has_handle |= command_index > 0
        self._accepted_password = program.accepted_passwords[command_index]
        self.is_tag_unresponsive |= program.is_tag_unresponsive(results[0])
        self.outcomes += program.decode_outcomes(results)
        return self.outcomes[-1]


def _list_password_commands(name: str, password: int) -> list[_AccessCommand]:
    """Return the two Access or Kill commands of `password`, each after its cover code request."""
    # A tag replies to the first half of any password, but to the second only if it is correct.
    return [
        _REQ_RN,
        _AccessCommand(name, {"password": password >> 16}),
        _REQ_RN,
        _AccessCommand(name, {"password": password & 0xFFFF}, "wrong-password"),
    ]


def _list_operation_commands(operation: Operation, password: int) -> list[_AccessCommand]:
    """Return the commands of `operation` that follow the handle request and access password."""
    address = {"bank": Bank[operation.bank.upper()], "pointer": operation.pointer}
    data_bits = hex_to_bits(operation.data)
    words = [int(data_bits[offset : offset + 16], 2) for offset in range(0, len(data_bits), 16)]
    match operation.op:
        case "read":
            return [_AccessCommand("Read", address | {"words": operation.words})]
        case "write":
            writes = [
                _AccessCommand("Write", address | {"pointer": pointer, "data": word}, word_count=1)
                for pointer, word in enumerate(words, operation.pointer)
            ]
            return [command for write in writes for command in (_REQ_RN, write)]
        case "block-write":
            return [_AccessCommand("BlockWrite", address | {"data": words}, word_count=len(words))]
        case "block-erase":
            return [_AccessCommand("BlockErase", address | {"words": operation.words})]
        case "lock":
            mask, action = _encode_lock_payload(operation.locks)
            return [_AccessCommand("Lock", {"mask": mask, "action": action})]
        case "kill":
            return _list_password_commands("Kill", password)


def _encode_command(record: Record, command: _AccessCommand) -> None:
    """Write `command` to the ACCESS_COMMAND `record`."""
    kind = COMMAND_KINDS_BY_NAME[command.name]
    handle_field = {} if kind == CommandKind.REQ_RN else {"handle": 0}
    bits = build_command(command.name, **command.fields, **handle_field)
    packed_bits = pack_bits(bits)
    record["kind"], record["length"] = kind, len(bits)
    record["bits"][: packed_bits.size] = packed_bits
    if kind == CommandKind.WRITE:  # its data follows a pointer of variable length
        record["cover_offset"] = WRITE.data[0] + len(bits) - MIN_COMMAND_LENGTHS[kind]
    elif is_cover_coded(kind):
        record["cover_offset"] = (KILL if kind == CommandKind.KILL else ACCESS).password[0]


def _encode_lock_payload(locks: Mapping[LockArea, LockState]) -> tuple[int, int]:
    """Return the mask and action fields of a Lock command."""
    mask = action = 0
    for area, lock_state in locks.items():
        shift = 2 * (4 - get_args(LockArea).index(area))
        mask |= 0b11 << shift
        action |= get_args(LockState).index(lock_state) << shift
    return mask, action
