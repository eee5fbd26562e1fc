"""A Gymnasium environment in which an agent chooses Q. Importing this module registers it."""

from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..base.constants import MAX_Q
from ..base.errors import InputError
from ..base.optional_dependencies import require_extra
from ..phy.timing import Link
from ..reader.filters import validate_choice
from ..reader.inventory_stepper import InventoryStepper
from ..reader.reader import Reader
from ..reader.state import KEEP_Q
from ..tags.population import Population
from .runtime.in_process import InProcess

require_extra("gymnasium", "gym")

import gymnasium  # noqa: E402

StepUnit: TypeAlias = Literal["slot", "frame"]
FloatArray: TypeAlias = NDArray[np.float32]

ENVIRONMENT_ID = "gen2emu/QSelection-v0"
KEEP_Q_ACTION = MAX_Q + 1
_MAX_TAG_COUNT = 100_000  # more need partitions, which the agent cannot select
_Q_BY_ACTION = {action: action for action in range(MAX_Q + 1)} | {KEEP_Q_ACTION: KEEP_Q}
_MAX_OBSERVATION = np.array([2, MAX_Q, *[2**MAX_Q] * 4], np.float32)


class QSelectionEnv(gymnasium.Env[FloatArray, np.integer[Any] | int]):
    """One inventory of a new population in each episode, on the emulator's MAC and tags.

    An action from 0 to 15 starts a frame with that Q. Action 16 continues the frame, or repeats its
    Q after its last slot. The observation is the first six fields of a `SlotReport`. The reward is
    minus the step's air time in milliseconds, and `info["read_count"]` is the step's read count.
    An episode terminates after an empty frame, and is truncated if the inventory stalls.

    Args:
        tag_count: The number of tags, or the inclusive bounds of a uniform draw for each episode.
        link: A `Link`, or the name of a link profile.
        step_unit: A step is one "slot", or a whole "frame".
        compute_us: Air time in microseconds that choosing each new frame takes.

    Raises:
        InputError: If an argument is invalid.
    """

    def __init__(
        self,
        tag_count: int | tuple[int, int] = (1, 1000),
        link: str | Link = "nominal",
        step_unit: StepUnit = "slot",
        compute_us: float = 0.0,
    ) -> None:
        validate_choice("step_unit", step_unit, StepUnit)
        bounds = np.asarray(tag_count if np.ndim(tag_count) else [tag_count] * 2)
        is_integer_pair = bounds.shape == (2,) and bounds.dtype.kind in "iu"
        if not (is_integer_pair and 0 <= bounds[0] <= bounds[1] <= _MAX_TAG_COUNT):
            raise InputError(
                f"`tag_count` is {tag_count!r}, but must be an integer from 0 to "
                f"{_MAX_TAG_COUNT:,}, or a pair (min, max) of them."
            )
        self.action_space = gymnasium.spaces.Discrete(len(_Q_BY_ACTION))
        self.observation_space = gymnasium.spaces.Box(0, _MAX_OBSERVATION)
        self._tag_count_bounds, self._is_whole_frame = bounds.tolist(), step_unit == "frame"
        self._link, self._compute_us = link, compute_us
        self._create_reader(Population())  # validates `link` and `compute_us`
        self._stepper: InventoryStepper | None = None
        self._time_ns = 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[FloatArray, dict[str, Any]]:
        """Create a population, and pause before the first Query.

        Args:
            seed: Seeds this and later episodes.
            options: Unused.

        Returns:
            An observation of zeros, and the true `tag_count`, which is not meant for the agent.
        """
        super().reset(seed=seed)
        tag_count = int(self.np_random.integers(*self._tag_count_bounds, endpoint=True))
        population = Population(tag_count, seed=int(self.np_random.integers(2**63)))
        reader = self._create_reader(population)
        self._stepper, self._time_ns = InventoryStepper(reader), 0
        return np.zeros_like(_MAX_OBSERVATION), {"tag_count": tag_count}

    def step(
        self, action: np.integer[Any] | int
    ) -> tuple[FloatArray, float, bool, bool, dict[str, Any]]:
        """Run one slot or frame.

        Args:
            action: A Q from 0 to 15, or 16 to keep the frame.

        Returns:
            The observation, the reward, `terminated`, `truncated` and `info`.

        Raises:
            InputError: If `action` is invalid, or no episode is running.
        """
        stepper = self._stepper
        if stepper is None:
            raise InputError("no episode is running. Call reset before step.")
        try:
            q = _Q_BY_ACTION[action.__index__()]
        except (AttributeError, KeyError, TypeError):
            raise InputError(
                f"`action` is {action!r}, but must be an integer from 0 to {KEEP_Q_ACTION}."
            ) from None
        report, read_count, has_ended = stepper.run_slots(q, self._is_whole_frame)
        reward, self._time_ns = (self._time_ns - report[-1]) / 1e6, report[-1]
        is_terminated = has_ended and stepper.is_complete
        if has_ended:
            self._stepper = None
        observation, info = np.array(report[:6], np.float32), {"read_count": read_count}
        return observation, reward, is_terminated, has_ended and not is_terminated, info

    def _create_reader(self, population: Population) -> Reader:
        return Reader(InProcess(population), self._link, initial_q=0, compute_us=self._compute_us)


gymnasium.register(ENVIRONMENT_ID, f"{__name__}:{QSelectionEnv.__name__}")
