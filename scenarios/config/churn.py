"""The [churn] table of a scenario (docs/churn.md)."""

from collections.abc import Sequence
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from ...base.errors import InputError
from ...estimators.churn import CHURN_METHODS
from ...estimators.churn.estimate import METHODS_BY_ACCURACY, CaptureMode
from ...estimators.churn.forecast import Goal
from ...estimators.churn.scans import MAX_FRAME_SIZE, MAX_OBSERVED_SLOTS
from ...reader.churn.estimator_plugin import resolve_estimator_name
from ...reader.churn.flag_monitor import DEFAULT_PERSISTENCE_S, MARKS_METHOD
from .types import CaseInsensitive, NonNegativeFloat, NonNegativeInt, Section

_EstimatorName = Annotated[
    str,
    AfterValidator(lambda name: resolve_estimator_name(name.strip(), METHODS_BY_ACCURACY)),
]


class ChurnSection(Section):
    """The churn estimators to run, and the size of their scans."""

    estimators: Sequence[_EstimatorName] = CHURN_METHODS
    error: NonNegativeFloat | None = None
    tolerance: NonNegativeFloat | None = None
    confidence: NonNegativeFloat = 0.95
    capture: Annotated[CaptureMode, CaseInsensitive] = "detect"
    # Seeded scans
    frame: Annotated[NonNegativeInt, Field(ge=2, le=MAX_FRAME_SIZE)] | None = None
    observed: Annotated[NonNegativeInt, Field(ge=1, le=MAX_OBSERVED_SLOTS)] | None = None
    key: Annotated[NonNegativeInt, Field(le=MAX_FRAME_SIZE)] | None = None
    reply_bits: Literal[1, 16] = 16
    fingerprints: bool = False
    # Marks
    session: Literal[2, 3] = 3
    persistence_s: NonNegativeFloat = DEFAULT_PERSISTENCE_S

    @model_validator(mode="before")
    @classmethod
    def _apply_defaults(cls, table: object) -> object:
        if not isinstance(table, dict):
            return table
        if isinstance(table.get("estimators"), str):
            return table | {"estimators": [table["estimators"]]}
        return {"estimators": ["ece"]} | table if table.get("reply_bits") == 1 else table

    @model_validator(mode="after")
    def _validate_combination(self) -> Self:
        goal = self.goal
        if self.uses_marks and (len(set(self.estimators)) > 1 or self._has_scan_settings()):
            raise InputError(
                f'"{MARKS_METHOD}" sends no seeded scan. '
                "List no other estimator beside it, and leave out "
                "frame, observed, key, reply_bits and fingerprints."
            )
        if self.reply_bits == 1 and {"cce", "ace"} & set(self.estimators):
            raise InputError(
                'one bit cannot show a collision. Set estimators = ["ece"] or reply_bits = 16.'
            )
        if self.reply_bits == 1 and self.fingerprints:
            raise InputError("a fingerprint has 16 bits. Set reply_bits = 16.")
        if self.frame is None and (self.observed is not None or self.key is not None):
            raise InputError("observed and key need a frame. Give one, or leave all three out.")
        if self.frame and (self.observed or self.frame) > min(self.frame, MAX_OBSERVED_SLOTS):
            raise InputError(
                f"a scan would observe {self.observed or self.frame:,} slots of a frame of "
                f"{self.frame:,}. Set observed = {min(self.frame, MAX_OBSERVED_SLOTS)} or less."
            )
        if self.frame and goal.is_explicit:
            raise InputError(
                "error and tolerance size the scan, which frame has fixed. Leave out one or the "
                "other; `gen2emu plan` gives the frame for an error."
            )
        return self

    @property
    def uses_marks(self) -> bool:
        return MARKS_METHOD in self.estimators

    @property
    def goal(self) -> Goal:
        """The accuracy requirement."""
        return Goal(self.error, self.confidence, self.tolerance)

    def _has_scan_settings(self) -> bool:
        scan_values = (self.frame, self.observed, self.key)
        return scan_values != (None,) * 3 or self.fingerprints or self.reply_bits == 1

    def validate_session(self, modified_session: int | None) -> None:
        """Reject marks in `modified_session`, whose flag a reader's inventories change."""
        if self.uses_marks and self.session == modified_session:
            raise InputError(
                f"the reader's inventories change the flag of session {self.session}, which "
                f"churn.session reserves for marks. Set churn.session = {5 - self.session}."
            )
