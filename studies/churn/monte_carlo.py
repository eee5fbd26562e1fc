"""Figures 6 to 10, by simulation. An error is |estimate − true count| / true count, in %."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...estimators.churn import CHURN_METHODS, COUNT_NAMES, estimate_churn_many
from ...estimators.churn.bounds import cramer_rao
from ...estimators.churn.simulate import simulate_pairs
from ...protocols import acos
from .analytic import LOAD_LABEL, TAG_COUNTS, UNION_COUNT
from .figures import Claim, Panel, StudyFigure, matches_published

ErrorsByMethod: TypeAlias = dict[str, NDArray[np.float64]]

_LOADS = np.array([0.3, 0.5, 0.75, 1, 1.25, 1.5, 1.75, 2, 2.5, 3, 3.5, 4])
_ERROR_LABEL = "mean relative error, %"


@dataclass(frozen=True)
class MonteCarloStudy:
    """The simulated figures, with `trial_count` independent keys per data point."""

    trial_count: int
    rng: np.random.Generator

    def simulate_errors(
        self, tag_counts: NDArray[np.int64], frame_size: float, observed_count: float
    ) -> ErrorsByMethod:
        """Return each method's errors on the same scans, trials × 3, omitting saturated trials."""
        frame_size, observed_count = round(frame_size), round(observed_count)
        pairs = simulate_pairs(tag_counts, frame_size, observed_count, self.trial_count, self.rng)
        errors = {}
        for method in CHURN_METHODS:
            estimates = estimate_churn_many(pairs.counts, frame_size, method, capture="absent")
            errors[method] = 100 * abs(estimates.counts / tag_counts - 1)[estimates.answered]
        return errors

    def simulate_acos_errors(
        self, tag_counts: NDArray[np.int64], hash_count: int
    ) -> NDArray[np.float64]:
        """Return the errors of ACOS with k = `hash_count`, trials × 3.

        ACOS stores each set's k smallest hashes, which include the union's k smallest. The largest
        of those estimates the union's size, and their membership estimates its three fractions.
        """
        shape = (self.trial_count, 1)
        max_hashes = self.rng.beta(hash_count, tag_counts.sum() - hash_count + 1, shape)
        sample_counts = self.rng.multivariate_hypergeometric(
            tag_counts, hash_count, self.trial_count
        )
        estimates = acos.scale_sample_counts(sample_counts, hash_count, max_hashes)
        return 100 * abs(estimates / tag_counts - 1)

    def simulate_figure_6(self) -> StudyFigure:
        """Simulate the error against the load, with the full frame observed."""
        points = [self.simulate_errors(TAG_COUNTS, size, size) for size in UNION_COUNT / _LOADS]
        mean_errors = _compute_mean_errors(points)
        panels = [
            _build_panel(name, LOAD_LABEL, _LOADS, mean_errors, count_index)
            for count_index, name in enumerate(COUNT_NAMES)
        ]
        published_ranges = {0.3: (0.4, 1.5), 4.0: (4.9, 18.0)}
        published_points = [
            (load, bound) for load, bounds in published_ranges.items() for bound in bounds
        ]
        quartiles = np.array([np.percentile(point["ace"][:, 2], [25, 75]) for point in points])
        panel = Panel("new, ACE", LOAD_LABEL, "relative error, %", published=published_points)
        panel.add_curve("mean", _LOADS, mean_errors["ace"][:, 2], "simulated")
        panel.add_curve("lower quartile", _LOADS, quartiles[:, 0], "other")
        panel.add_curve("upper quartile", _LOADS, quartiles[:, 1], "other")
        panels.append(panel)
        crossover_load = _find_crossover_load(mean_errors)
        claims = [
            Claim(
                "ECE beats CCE below about load 1, and degrades faster above it",
                f"on departed tags they cross at load {crossover_load:.1f}",
                1 <= crossover_load <= 2,
            ),
            _check_ace_accuracy_claim(mean_errors),
        ]
        for (load, (low, high)), measured in zip(
            published_ranges.items(), quartiles[[0, -1]], strict=True
        ):
            claims.append(
                Claim(
                    f"at load {load:g} ACE's error on new tags lies between {low}% and {high:g}%",
                    "its quartiles are {:.1f}% and {:.1f}%".format(*measured),
                    matches_published(measured, (low, high)),
                )
            )
        return StudyFigure("Figure 6", "error with the whole frame observed", panels, claims)

    def simulate_figure_7(self) -> StudyFigure:
        """Simulate the error against the load, with at most 2,000 slots observed."""
        mean_errors = _compute_mean_errors(
            [
                self.simulate_errors(TAG_COUNTS, size, min(2000, size))
                for size in UNION_COUNT / _LOADS
            ]
        )
        panels = [
            _build_panel(COUNT_NAMES[count_index], LOAD_LABEL, _LOADS, mean_errors, count_index)
            for count_index in (0, 2)
        ]
        # The curve is flat and noisy near its minimum, so locate that with a parabola.
        is_fitted = _LOADS <= 1.5
        parabola = np.polynomial.Polynomial.fit(
            np.log(_LOADS[is_fitted]), np.log(mean_errors["ece"][is_fitted, 0]), 2
        )
        optimal_load = float(np.exp(parabola.deriv().roots()[0].real))
        crossover_load = _find_crossover_load(mean_errors)
        claims = [
            Claim(
                "ECE is best close to load 1",
                f"at load {optimal_load:.1f}",
                matches_published(optimal_load, 1),
            ),
            Claim(
                "past some load CCE beats ECE",
                f"past load {crossover_load:.1f}",
                crossover_load < _LOADS[-1],
            ),
            _check_ace_accuracy_claim(mean_errors),
        ]
        return StudyFigure("Figure 7", "error with at most 2,000 slots observed", panels, claims)

    def simulate_figure_8(self) -> StudyFigure:
        """Simulate the error against the observed fraction of the frame."""
        fractions = np.linspace(0.1, 1, 10)
        panels, claims = [], []
        for load, published_fractions in ((1, (0.8, 1.0)), (2, (1.0, 0.67))):
            frame_size = UNION_COUNT // load
            mean_errors = _compute_mean_errors(
                [
                    self.simulate_errors(TAG_COUNTS, frame_size, fraction * frame_size)
                    for fraction in fractions
                ]
            )
            x_label = "fraction observed, f′/f"
            panels.append(_build_panel(f"new, load {load}", x_label, fractions, mean_errors, 2))
            # The trials attain the bound, which gives the equivalent fractions without noise.
            variances = {
                method: cramer_rao(
                    TAG_COUNTS.tolist(), frame_size, frame_size, method, fixed_population=False
                )[2, 2]
                for method in CHURN_METHODS
            }
            equivalent_fractions = [
                0.5 * variances[method] / variances["ace"] for method in ("ece", "cce")
            ]
            claims.append(
                Claim(
                    f"at load {load}, ACE with half the frame equals ECE with "
                    f"{published_fractions[0]:g} and CCE with {published_fractions[1]:g}",
                    "{:.2f} and {:.2f}".format(*equivalent_fractions),
                    matches_published(equivalent_fractions, published_fractions),
                )
            )
            if load == 1:
                log_errors = np.log(mean_errors["ace"][:5, 2])
                exponent = np.polyfit(np.log(fractions[:5]), log_errors, 1)[0]
                claims.append(
                    Claim(
                        "the error is inversely proportional to f′",
                        f"up to half the frame it goes as f′ to the power {exponent:.2f}",
                        matches_published(exponent, -1),
                    )
                )
        return StudyFigure("Figure 8", "error against the fraction observed", panels, claims)

    def simulate_figure_9(self) -> StudyFigure:
        """Simulate the error of ACE, ECE and ACOS against the slots per tag."""
        tag_counts = np.array([900, 1650, 450])
        slots_per_tag = np.array([0.1, 0.2, 0.3, 0.4, 0.5, 0.75, 1, 1.5, 2])
        slot_counts = slots_per_tag * UNION_COUNT
        hash_counts = [round(slot_count / acos.SLOTS_PER_HASH) for slot_count in slot_counts]
        acos_errors = np.array(
            [self.simulate_acos_errors(tag_counts, k)[:, 0].mean() for k in hash_counts]
        )
        panels = {
            method: Panel(f"departed, {method.upper()}", "slots per tag", _ERROR_LABEL)
            for method in ("ace", "ece")
        }
        max_ratios = dict.fromkeys(panels, 0.0)
        for load in (0.5, 1, 2):
            is_within_frame = slots_per_tag * load <= 1
            mean_errors = _compute_mean_errors(
                [
                    self.simulate_errors(tag_counts, UNION_COUNT / load, slot_count)
                    for slot_count in slot_counts[is_within_frame]
                ]
            )
            for method, panel in panels.items():
                label, errors = f"{method.upper()}, load {load}", mean_errors[method][:, 0]
                panel.add_curve(label, slots_per_tag[is_within_frame], errors, "simulated")
                max_ratios[method] = max(max_ratios[method], *errors / acos_errors[is_within_frame])
        claims = []
        for method, panel in panels.items():
            panel.add_curve("ACOS", slots_per_tag, acos_errors, "simulated")
            claims.append(
                Claim(
                    f"{method.upper()} is more accurate than ACOS in the same number of slots",
                    f"its error is at most {max_ratios[method]:.0%} of ACOS's",
                    max_ratios[method] < 1,
                )
            )
        return StudyFigure("Figure 9", "against ACOS", list(panels.values()), claims)

    def simulate_figure_10(self) -> StudyFigure:
        """Simulate the error against the time since the first scan, under Poisson churn."""
        remaining_counts = np.full(self.trial_count, UNION_COUNT)
        new_counts = np.zeros(self.trial_count, np.int64)
        periods, points, union_percents = np.arange(1, 13), [], []
        for _ in periods:
            departure_counts = self.rng.poisson(300, self.trial_count)
            original_departures = self.rng.hypergeometric(
                remaining_counts, new_counts, departure_counts
            )
            arrival_counts = self.rng.poisson(300, self.trial_count)
            remaining_counts = remaining_counts - original_departures
            new_counts = new_counts - (departure_counts - original_departures) + arrival_counts
            tag_counts = np.stack([UNION_COUNT - remaining_counts, remaining_counts, new_counts], 1)
            union_percents.append(100 * tag_counts.sum(axis=0) / tag_counts.sum())
            points.append(self.simulate_errors(tag_counts, 20_000, 20_000))
        mean_errors = _compute_mean_errors(points)

        composition_panel = Panel(
            "composition of the union",
            "intervals elapsed",
            "fraction, %",
            published=[(1, 10), (1, 80), (12, 42.5), (12, 15)],
        )
        for count_index, name in enumerate(COUNT_NAMES):
            style = "other" if name == "new" else "simulated"  # "new" overlaps "departed"
            composition_panel.add_curve(
                name, periods, np.array(union_percents)[:, count_index], style
            )
        error_panel = Panel(
            "error at f = 20,000",
            "intervals elapsed",
            _ERROR_LABEL,
            published=[(1, 2), (1, 1), (12, 15), (12, 36)],
            logarithmic=True,
        )
        ace_errors, ece_errors = mean_errors["ace"], mean_errors["ece"]
        for count_index, name in enumerate(COUNT_NAMES[:2]):
            error_panel.add_curve(f"{name}, ACE", periods, ace_errors[:, count_index], "simulated")
            error_panel.add_curve(f"{name}, ECE", periods, ece_errors[:, count_index], "other")

        remaining_percents = union_percents[0][1], union_percents[-1][1]
        mean_departed_count = np.mean(UNION_COUNT - remaining_counts)
        max_ratio = np.max(ace_errors / ece_errors)
        claims = [
            Claim(
                "the remaining fraction falls from 80% to 15%",
                "from {:.0f}% to {:.0f}%".format(*remaining_percents),
                matches_published(remaining_percents, (80, 15)),
            ),
            Claim(
                "1,275 of the first 3,000 tags have departed by then",
                f"{mean_departed_count:,.0f}",
                matches_published(mean_departed_count, 1275),
            ),
            Claim(
                "ACE's error grows from 2% to 15% on departed tags, and 1% to 36% on remaining",
                f"from {ace_errors[0, 0]:.1f}% to {ace_errors[-1, 0]:.1f}%, "
                f"and from {ace_errors[0, 1]:.1f}% to {ace_errors[-1, 1]:.1f}%",
                matches_published(ace_errors[-1, :2], (15, 36)),
            ),
            Claim("ACE's error is below ECE's", f"at most {max_ratio:.0%} of it", max_ratio < 1),
        ]
        panels = [composition_panel, error_panel]
        return StudyFigure("Figure 10", "Poisson arrivals and departures", panels, claims)


def _compute_mean_errors(points: list[ErrorsByMethod]) -> ErrorsByMethod:
    """Average each method's errors over the trials, giving one row of three per data point."""
    return {
        method: np.array([point[method].mean(axis=0) for point in points])
        for method in CHURN_METHODS
    }


def _build_panel(
    title: str, x_label: str, x: ArrayLike, mean_errors: ErrorsByMethod, count_index: int
) -> Panel:
    panel = Panel(title, x_label, _ERROR_LABEL)
    for method in CHURN_METHODS:
        panel.add_curve(method.upper(), x, mean_errors[method][:, count_index], "simulated")
    return panel


def _find_crossover_load(mean_errors: ErrorsByMethod) -> float:
    """Return the load above which CCE's error on departed tags is below ECE's."""
    log_ratios = np.log(mean_errors["ece"][:, 0] / mean_errors["cce"][:, 0])
    return float(np.interp(0, np.maximum.accumulate(log_ratios), _LOADS))


def _check_ace_accuracy_claim(mean_errors: ErrorsByMethod) -> Claim:
    max_ratio = np.max(mean_errors["ace"] / np.minimum(mean_errors["ece"], mean_errors["cce"]))
    measured = f"its error is at most {max_ratio:.0%} of the better of the others"
    return Claim("ACE is the most accurate", measured, max_ratio <= 1)
