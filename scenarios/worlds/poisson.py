"""The world of a round-based scenario."""

from pathlib import Path

import numpy as np

from ...base.rng import create_stream
from ...tags.commands.batch import TagBatch
from ...tags.hashing import Keys
from ...tags.population import Indices
from ...tags.state import TagState
from ..config.common import Scenario
from .control import GroundTruth, ReadsRequest, ReadTruth, RoundRequest
from .list_scorer import NO_KEYS
from .world import World, compute_churn_counts


class PoissonWorld(World):
    """Poisson arrivals and departures between rounds, on an ideal channel."""

    def __init__(self, scenario: Scenario, trace: Path | None = None) -> None:
        super().__init__(scenario, trace)
        settings = scenario.population
        self._present_indices = np.concatenate(
            [self._add_tags(settings.epcs), self._add_tags(settings.tags)]
        )
        self._rng = create_stream(scenario.seed, "world")
        self._round_count = self._killed_count = self._present_read_count = 0

    def start_round(self) -> GroundTruth:
        """Apply one round's departures and arrivals (none in the first) and return the counts."""
        self._round_count += 1
        previous_count = len(self._present_indices)
        if self._round_count == 1:
            return {**compute_churn_counts(0, previous_count, 0)}

        settings = self.scenario.population
        self._remove_killed_tags()
        if settings.departures_per_round:
            tag_count = len(self._present_indices)
            departure_count = min(self._rng.poisson(settings.departures_per_round), tag_count)
            self._remove_tags(self._rng.choice(tag_count, departure_count, replace=False))
        departed_count = previous_count - len(self._present_indices)
        if settings.arrivals_per_round:
            new_indices = self._add_tags(self._rng.poisson(settings.arrivals_per_round))
            self._present_indices = np.concatenate([self._present_indices, new_indices])
        return {**compute_churn_counts(previous_count, len(self._present_indices), departed_count)}

    def _measure_ground_truth(self, request: RoundRequest) -> GroundTruth:
        return self.start_round()

    def _list_present_keys(self, time_ns: int) -> Keys:
        indices = self._present_indices.astype(np.int32)
        batch = TagBatch(self.population.arrays, indices, NO_KEYS, {}, np.random.default_rng)
        return batch.epc_keys  # draws no random number

    def _handle_reads(self, request: ReadsRequest) -> ReadTruth:
        read_truth = super()._handle_reads(request)
        self._present_read_count += read_truth["first_read"]
        read_truth["never_read"] = len(self._present_indices) - self._present_read_count
        return read_truth

    def _remove_killed_tags(self) -> None:
        """Remove killed tags, which a reader cannot distinguish from departed ones."""
        if self.population.killed_count > self._killed_count:
            self._killed_count = self.population.killed_count
            states = self.population.arrays.tags["state"][self._present_indices]
            self._remove_tags(np.flatnonzero(states == TagState.KILLED))

    def _remove_tags(self, offsets: Indices) -> None:
        """Remove the tags at `offsets` within `_present_indices`."""
        indices = self._present_indices[offsets]
        last_read_ns = self.population.arrays.tags["last_read_ns"][indices]
        self._present_read_count -= int(np.count_nonzero(last_read_ns))
        self.population.remove(indices)
        self._present_indices = np.delete(self._present_indices, offsets)
