"""Classify each tag of a site as read, or as missed for a specific cause."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ..config.site import Site
from ..worlds.site.evidence import Evidence
from ..worlds.site.tag_schedule import TagSchedule
from .model import GroupSummary, ReadCounts, ReaderSummary, RoundReport, SiteSummary
from .read_counts import create_read_counts
from .read_stage import MISS_CAUSES, ReadStage
from .warnings import collect_site_warnings


@dataclass(frozen=True, eq=False)
class TagOutcomes:
    """The outcome of each tag of `site`, derived from the `evidence` that the world recorded."""

    site: Site
    evidence: Evidence

    def iter_chunks(self, max_tag_count: int) -> Iterator[Self]:
        """Yield the tags in chunks of `max_tag_count`. A site without tags has one empty chunk."""
        evidence = self.evidence
        for start in range(0, max(len(evidence.links), 1), max_tag_count):
            rows = slice(start, start + max_tag_count)
            chunk = evidence._replace(
                schedule=TagSchedule(*(column[rows] for column in evidence.schedule)),
                links=evidence.links[rows],
                exposures=evidence.exposures[rows],
            )
            yield replace(self, evidence=chunk)

    @cached_property
    def stages(self) -> NDArray[np.int64]:
        """The ReadStage by tag and reader."""
        links, exposures = self.evidence.links, self.evidence.exposures
        receiving_ns = exposures["receiving_ns"]
        max_loss_count = np.maximum(np.maximum(links["weak"], links["drowned"]), links["collided"])
        has_losses = max_loss_count > 0
        joined_count, flagged_count = links["joined"], links["flagged"]
        deselected_count = links["deselected"]
        # The first true condition wins. A tag can fail in several ways, so each condition tests
        # whether its failure was the most frequent.
        conditions = {
            ReadStage.READ: links["reads"] > 0,
            ReadStage.WEAK_REPLY: has_losses & (links["weak"] == max_loss_count),
            ReadStage.REVERSE_INTERFERENCE: has_losses & (links["drowned"] == max_loss_count),
            ReadStage.FLAG_MISMATCH: (
                (flagged_count > joined_count) & (flagged_count >= deselected_count)
            ),
            ReadStage.DESELECTED: deselected_count > joined_count,
            ReadStage.FORWARD_INTERFERENCE: exposures["jammed_ns"] > receiving_ns,
            # A single collision may be just the reader's one-slot poll.
            ReadStage.COLLIDED: max_loss_count > np.maximum(joined_count - links["replies"], 1),
            ReadStage.WAITING_FOR_SLOT: joined_count > 0,
            ReadStage.NOT_QUERIED: receiving_ns > 0,
        }
        return np.select(list(conditions.values()), list(conditions), ReadStage.UNPOWERED)

    def build_summary(self, rounds: Sequence[RoundReport]) -> SiteSummary:
        """Return the keys that a site adds to `gen2emu run --json`."""
        site, evidence = self.site, self.evidence
        best_stages = self.stages.max(axis=1)
        histogram = self._count_by_group_and_stage(best_stages)
        reader_histograms = [self._count_by_group_and_stage(stages) for stages in self.stages.T]
        groups: list[GroupSummary] = [
            {
                "name": group.name,
                "stray": group.stray,
                **_summarize_stages(histogram[group_index]),
                "by_reader": [
                    {"name": reader.name, **_summarize_stages(reader_histogram[group_index])}
                    for reader, reader_histogram in zip(
                        site.readers, reader_histograms, strict=True
                    )
                ],
            }
            for group_index, group in enumerate(site.groups)
        ]
        readers: list[ReaderSummary] = [
            {
                "name": reader.name,
                "read": int(reader_histograms[reader_index][:, ReadStage.READ].sum()),
                "reads": int(evidence.links["reads"][:, reader_index].sum()),
                "collisions": evidence.collisions[reader_index],
                "captured": evidence.captures[reader_index],
            }
            for reader_index, reader in enumerate(site.readers)
        ]
        is_stray = np.array([group.stray for group in site.groups])
        missed_items = evidence.schedule.items[best_stages < ReadStage.READ]
        return {
            "duration_s": site.duration_s,
            **_summarize_stages(histogram[~is_stray].sum(axis=0)),
            "strays_read": int(histogram[is_stray, ReadStage.READ].sum()),
            "groups": groups,
            "readers": readers,
            "notes": collect_site_warnings(site, rounds, missed_items),
        }

    def _count_by_group_and_stage(self, stages: NDArray[np.int64]) -> NDArray[np.int64]:
        """Return a histogram of shape (group, stage), given one stage per tag."""
        bin_indices = self.evidence.schedule.items["group"] * len(ReadStage) + stages
        bin_count = len(self.site.groups) * len(ReadStage)
        return np.bincount(bin_indices, minlength=bin_count).reshape(-1, len(ReadStage))


def _summarize_stages(stage_histogram: NDArray[np.int64]) -> ReadCounts:
    stage_counts = stage_histogram.tolist()
    missed_counts = dict.fromkeys(MISS_CAUSES.values(), 0)
    for stage, cause in MISS_CAUSES.items():
        missed_counts[cause] += stage_counts[stage]
    return create_read_counts(sum(stage_counts), stage_counts[ReadStage.READ], missed_counts)
