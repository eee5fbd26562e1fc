"""The schema of a scenario whose tags have no positions and change between rounds."""

from typing import Self

from pydantic import model_validator

from ...base.errors import InputError
from ...tags.hex_data import MAX_TAGS
from .common import Scenario


class RoundScenario(Scenario):
    """A scenario of `rounds` rounds, with one reader that powers every tag."""

    @model_validator(mode="after")
    def _validate_iq(self) -> Self:
        if self.iq is None:
            return self
        self.iq.create_channel(self.reader.link)
        if self.reader.q_estimator == "oracle":
            raise InputError("the oracle works only at bit level. Remove [iq], or use adaptive.")
        if self.faults.bit_error_rate:
            raise InputError("with [iq], noise causes the bit errors. Use iq.snr_db instead.")
        if self.iq.count and "ace" not in self.churn.estimators:
            raise InputError('iq.count applies only to ACE. Add "ace" to churn.estimators.')
        return self

    @model_validator(mode="after")
    def _validate_population(self) -> Self:
        population = self.population
        if not population.model_fields_set & {"tags", "epcs"}:
            raise InputError("[population] has neither tags nor epcs. Add tags = 100.")
        growth_per_round = max(0, population.arrivals_per_round - population.departures_per_round)
        if population.tags + growth_per_round * (self.rounds - 1) > MAX_TAGS:
            raise InputError(
                f"the population would grow past the limit of {MAX_TAGS:,} tags. "
                "Lower arrivals_per_round or rounds."
            )
        return self

    @model_validator(mode="after")
    def _validate_churn_and_expectations(self) -> Self:
        self.churn.validate_session(self.reader.modified_session)
        for expectation in self.expect:
            expectation.validate_for_scenario(self.churn.estimators, has_groups=False)
        return self
