"""Reject a request with an LLRPStatus that identifies the invalid parameter and field."""

import dataclasses
from collections.abc import Collection, Sequence
from enum import IntEnum
from typing import Any

from llrpkit.protocol import LLRPParameter, enums, messages, params
from llrpkit.protocol.codec import LLRPStruct
from llrpkit.protocol.enums import StatusCode

from .codec_adapter import iter_child_parameters

_ACRONYMS = {"ai", "gpi", "gpo", "id", "mb", "rf", "ro"}
# An error's code in a message is 100 below its code in a parameter, with this exception.
_MESSAGE_CODE_EXCEPTIONS = {StatusCode.P_UnsupportedParameter: StatusCode.M_UnsupportedParameter}

# The codec decodes an undefined value of these fields as a plain integer.
_ENUM_FIELDS: dict[type, dict[str, type[IntEnum]]] = {
    messages.GET_READER_CAPABILITIES: {"requested_data": enums.GetReaderCapabilitiesRequestedData},
    messages.GET_READER_CONFIG: {"requested_data": enums.GetReaderConfigRequestedData},
    params.ROSpecStartTrigger: {"ro_spec_start_trigger_type": enums.ROSpecStartTriggerType},
    params.ROSpecStopTrigger: {"ro_spec_stop_trigger_type": enums.ROSpecStopTriggerType},
    params.AISpecStopTrigger: {"ai_spec_stop_trigger_type": enums.AISpecStopTriggerType},
    params.TagObservationTrigger: {"trigger_type": enums.TagObservationTriggerType},
    params.AccessSpecStopTrigger: {"access_spec_stop_trigger": enums.AccessSpecStopTriggerType},
    params.KeepaliveSpec: {"keepalive_trigger_type": enums.KeepaliveTriggerType},
    params.ROReportSpec: {"ro_report_trigger": enums.ROReportTriggerType},
    params.AccessReportSpec: {"access_report_trigger": enums.AccessReportTriggerType},
    params.EventNotificationState: {"event_type": enums.NotificationEventType},
    params.C1G2Filter: {"t": enums.C1G2TruncateAction},
    params.C1G2TagInventoryStateAwareFilterAction: {
        "target": enums.C1G2StateAwareTarget,
        "action": enums.C1G2StateAwareAction,
    },
    params.C1G2TagInventoryStateUnawareFilterAction: {"action": enums.C1G2StateUnawareAction},
    params.C1G2LockPayload: {
        "privilege": enums.C1G2LockPrivilege,
        "data_field": enums.C1G2LockDataField,
    },
}


class LlrpStatusError(Exception):
    """An error in `parent`, which is a request or one of its parameters.

    `subject` is the name of the invalid field, or the type number of a parameter that `parent`
    contains or lacks.
    """

    def __init__(self, parent: Any, subject: str | int, code: StatusCode, description: str) -> None:
        super().__init__(description)
        self.parent, self.subject, self.code = parent, subject, code

    def build_status(self, request: LLRPStruct) -> params.LLRPStatus:
        """Build the status for `request`, which is or contains `parent`."""
        type_path = [type(element) for element in _find_path(request, self.parent)]
        if isinstance(self.subject, int):
            return build_error_status(type_path, self.code, str(self), self.subject)
        field_index = [field.name for field in dataclasses.fields(self.parent)].index(self.subject)
        field_error = params.FieldError(field_num=field_index, error_code=self.code)
        return build_error_status(type_path, StatusCode.P_FieldError, str(self), field_error)


def build_error_status(
    type_path: Sequence[Any],
    code: StatusCode,
    description: str,
    subject: params.FieldError | int | None,
) -> params.LLRPStatus:
    """Build a status with one nested ParameterError for each parameter type in `type_path`.

    `type_path` runs from the message's class to the invalid element's. `subject` is the error in
    one of that element's fields, or the type number of a parameter that it contains or lacks.
    """
    field_error = subject if isinstance(subject, params.FieldError) else None
    parameter_error = None
    if isinstance(subject, int):
        parameter_error = params.ParameterError(parameter_type=subject, error_code=code)
    for parameter_type in reversed(type_path[1:]):
        parameter_error = params.ParameterError(
            parameter_type=parameter_type.PARAM_TYPE,
            error_code=code,
            field_error=field_error,
            parameter_error=parameter_error,
        )
        field_error, code = None, StatusCode.P_ParameterError
    location = "/".join(element_type.__name__ for element_type in type_path[1:] or type_path)
    return params.LLRPStatus(
        status_code=_MESSAGE_CODE_EXCEPTIONS.get(code) or StatusCode(code - 100),
        error_description=f"{location}: {description}",
        field_error=field_error,
        parameter_error=parameter_error,
    )


def create_field_error(
    parent: LLRPStruct, field_name: str, reason: str, code: StatusCode = StatusCode.A_Invalid
) -> LlrpStatusError:
    """Create the error for a field. `reason` continues the sentence "ModeIndex is 7, but ..."."""
    words = field_name.split("_")
    llrp_name = "".join(word.upper() if word in _ACRONYMS else word.title() for word in words)
    llrp_name = llrp_name.replace("AntennaIds", "AntennaIDs")
    value = getattr(parent, field_name)
    prefix = f"{llrp_name} is {int(value)}, but" if isinstance(value, int) else f"{llrp_name}:"
    return LlrpStatusError(parent, field_name, code, f"{prefix} {reason}.")


def create_unsupported_error(parent: LLRPStruct, parameter: Any, reason: str) -> LlrpStatusError:
    """Create the error for a `parameter` of `parent` that this reader does not implement."""
    description = f"{type(parameter).__name__} is not supported: {reason}."
    code = StatusCode.P_UnsupportedParameter
    return LlrpStatusError(parent, parameter.PARAM_TYPE, code, description)


def validate_choice(
    parent: LLRPStruct, field_name: str, valid_values: Collection[int], label: str
) -> None:
    """Reject a field, or an element of a list field, that is not in `valid_values`.

    `label` names `valid_values` in the description, as in "the GPI ports are 1 to 4".
    """
    value = getattr(parent, field_name)
    for number in value if isinstance(value, list) else [value]:
        if number not in valid_values:
            listing = ", ".join(str(int(valid_value)) for valid_value in valid_values)
            if isinstance(valid_values, range) and len(valid_values) > 2:
                listing = f"{valid_values[0]} to {valid_values[-1]}"
            prefix = f"one is {number}, but " if isinstance(value, list) else ""
            reason = f"{prefix}the {label} are {listing}"
            raise create_field_error(parent, field_name, reason, StatusCode.A_OutOfRange)


def require_trigger_value(
    trigger: LLRPStruct, value: LLRPParameter | None, value_type: Any
) -> None:
    """Reject a `trigger` that lacks the `value_type` parameter that its trigger type requires."""
    if value is None:
        description = f"this trigger type requires a {value_type.__name__}."
        code = StatusCode.P_MissingParameter
        raise LlrpStatusError(trigger, value_type.PARAM_TYPE, code, description)


def validate_count(parent: LLRPStruct, children: Sequence[Any], max_count: int) -> None:
    """Reject a `parent` that has more than `max_count` `children`."""
    if len(children) > max_count:
        description = f"the reader accepts at most {max_count} of {type(children[-1]).__name__}."
        code = StatusCode.P_OverflowParameter
        raise LlrpStatusError(parent, children[-1].PARAM_TYPE, code, description)


def validate_enum_fields(parent: LLRPStruct) -> None:
    """Reject an enumeration value that LLRP does not define, at any depth of `parent`."""
    for field_name, enum_type in _ENUM_FIELDS.get(type(parent), {}).items():
        validate_choice(parent, field_name, list(enum_type), "choices")
    for child in iter_child_parameters(parent):
        validate_enum_fields(child)


def _find_path(root: LLRPStruct, target: LLRPStruct) -> list[LLRPStruct]:
    """Return the elements from `root` down to `target`, or [] if `root` does not contain it."""
    if root is target:
        return [root]
    for child in iter_child_parameters(root):
        if subpath := _find_path(child, target):
            return [root, *subpath]
    return []
