"""The results of an audit. Field names are the keys of `gen2emu audit --json`."""

from dataclasses import asdict, dataclass, replace
from typing import Any, Literal, TypeAlias

# The lower and upper limit. None is unbounded.
ValueRange: TypeAlias = tuple[float | None, float | None]

NOMINAL_LINK_OMISSIONS = (
    "each command's frame-sync or preamble",
    "each reply's preamble and dummy bit",
    "T4, the minimum time between commands",
)


@dataclass(frozen=True)
class Violation:
    """One frame's violation of one rule.

    Attributes:
        rule: Name of the rule.
        at_us: Start time of the frame, in µs.
        frame: The frame's row index in a trace, from 0, or its line number in a CSV file.
        name: Name of the command or reply.
        reader: Index of the reader.
        measured: The measured value, in `unit`. None for a pass/fail rule.
        unit: "µs", "kHz" or "%". None for a pass/fail rule.
        allowed: Lower and upper limit, in `unit`, with None for an unbounded side. None for a
            pass/fail rule.
        detail: A description of the violation.
    """

    rule: str
    at_us: float
    frame: int
    name: str
    reader: int
    measured: float | None
    unit: str | None
    allowed: ValueRange | None
    detail: str

    @property
    def measured_us(self) -> float | None:
        """`measured` if it is a time, otherwise None."""
        return self.measured if self.unit == "µs" else None

    @property
    def allowed_us(self) -> ValueRange | None:
        """`allowed` if it is a range of times, otherwise None."""
        return self.allowed if self.unit == "µs" else None


@dataclass(frozen=True)
class Verdict:
    """The result of one rule over all frames.

    Attributes:
        rule: Name of the rule.
        meaning: A summary of what the rule requires.
        clause: The clause of Gen2 v2.0.1 that states it.
        status: "passed", "failed", "too close to call" or "not checked".
        reason: Why the rule was not checked, otherwise None.
        checks: Number of checks.
        violations: Number of violations.
        unsure: Number of checks nearer to a limit than the input's resolution.
        margin: Smallest distance to a limit, in `unit`; negative outside the range. None for a
            pass/fail or unchecked rule, as are `measured`, `allowed` and `at_us`.
        measured: The value with that margin, in `unit`.
        unit: "µs", "kHz" or "%". None for a pass/fail rule.
        allowed: Lower and upper limit of that value, with None for an unbounded side.
        at_us: Start time of the frame with that margin, in µs.
    """

    rule: str
    meaning: str
    clause: str
    status: Literal["passed", "failed", "too close to call", "not checked"]
    reason: str | None
    checks: int
    violations: int
    unsure: int
    margin: float | None = None
    measured: float | None = None
    unit: str | None = None
    allowed: ValueRange | None = None
    at_us: float | None = None


@dataclass(frozen=True)
class AirTimeEntry:
    """A row of the air-time budget. Time that is neither command nor reply is spent waiting.

    Attributes:
        use: The category, such as "empty", "read" or "idle".
        count: Number of intervals in the category.
        air_us: Their total duration, in µs.
        command_us: The part of it in which the reader sends commands, in µs.
        reply_us: The part of it in which tags reply, in µs.
    """

    use: str
    count: int
    air_us: float
    command_us: float
    reply_us: float


@dataclass(frozen=True)
class NominalSlot:
    """The duration of one type of QueryRep slot on the nominal link.

    Attributes:
        reply_bits: Length of the reply; 0 for an empty slot.
        nominal_us: Duration in the nominal link's timing model, in µs.
        count: Number of such slots in the trace.
        measured_us: Their minimum and maximum duration, in µs. None if `count` is 0.
        confirmed: Whether every one lasts `nominal_us`. None if `count` is 0.
        standard_us: Duration according to the standard, in µs.
    """

    reply_bits: int
    nominal_us: float
    count: int
    measured_us: ValueRange | None
    confirmed: bool | None
    standard_us: float


@dataclass(frozen=True)
class Report:
    """The result of `audit`.

    Attributes:
        passed: Whether no rule was violated.
        strict: The audit's `strict` argument.
        readers: Indices of the readers in the input.
        commands: Number of commands.
        replies: Number of replies.
        air_us: Total air time of all readers, in µs.
        violation_count: Number of violations, including those beyond `keep`.
        rules: A verdict for every rule.
        violations: The first `keep` violations of each rule, ordered by rule and then by time.
        budget: Air time by category.
        nominal: Slot durations on the nominal link. Empty for other links.
        notes: Assumptions, and counts of frames that were not checked.
    """

    passed: bool
    strict: bool
    readers: list[int]
    commands: int
    replies: int
    air_us: float
    violation_count: int
    rules: list[Verdict]
    violations: list[Violation]
    budget: list[AirTimeEntry]
    nominal: list[NominalSlot]
    notes: list[str]

    def rule(self, name: str) -> Verdict:
        """Look up the verdict for one rule.

        Args:
            name: Name of the rule, such as "T2", in any letter case.

        Returns:
            The rule's verdict.

        Raises:
            KeyError: No rule has this name.
        """
        return {verdict.rule.lower(): verdict for verdict in self.rules}[name.lower()]

    def to_json(self) -> dict[str, Any]:
        """Convert the report to JSON-serializable values.

        Returns:
            The object that `gen2emu audit --json` prints.
        """
        document = asdict(replace(self, violations=[]))
        document["violations"] = [
            vars(violation)
            | {"measured_us": violation.measured_us, "allowed_us": violation.allowed_us}
            for violation in self.violations
        ]
        document["not_checked"] = [
            verdict.rule for verdict in self.rules if verdict.status == "not checked"
        ]
        nominal = {"slots": document["nominal"], "leaves_out": NOMINAL_LINK_OMISSIONS}
        return document | {"nominal": nominal if self.nominal else None}


def format_number(value: float) -> str:
    """Format `value` with up to three decimals and no trailing zeros."""
    return f"{value + 0:.3f}".rstrip("0").rstrip(".")


def format_range(limits: ValueRange, unit: str | None) -> str:
    """Format `limits` as a phrase, such as "75 to 500 µs" or "at least 80 %"."""
    low, high = (None if limit is None else format_number(limit) for limit in limits)
    if low is None or high is None:
        return f"at most {high} {unit}" if low is None else f"at least {low} {unit}"
    return f"{low} {unit}" if low == high else f"{low} to {high} {unit}"
