"""Statistical tests. A statistic that is undefined because the variance is 0 is None."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev, variance

from ledger.extras import require_extra

with require_extra("planning"):
    from scipy import stats
    from statsmodels.regression.linear_model import OLS

Sample = Sequence[float]


@dataclass(frozen=True, slots=True)
class Estimate:
    """A mean, with its 95% interval from Student's t."""

    mean: float
    sd: float
    low: float
    high: float


@dataclass(frozen=True, slots=True)
class AnovaTerm:
    f: float | None
    p: float | None
    partial_eta_squared: float | None


@dataclass(frozen=True, slots=True)
class Contrast:
    difference: float
    d: float | None = None  # Cohen's, with its large-sample 95% interval
    low: float | None = None
    high: float | None = None
    p: float | None = None  # Welch's t


def estimate_mean(sample: Sample) -> Estimate:
    mean, sd = fmean(sample), stdev(sample)
    margin = float(stats.t.ppf(0.975, len(sample) - 1)) * sd / math.sqrt(len(sample))
    return Estimate(mean, sd, mean - margin, mean + margin)


def run_anova(cells: Mapping[tuple[bool, bool], Sample]) -> dict[str, AnovaTerm]:
    """Run a two-way ANOVA with interaction. `cells` is keyed by (gates, zones).

    Each term has one degree of freedom, so F = t².
    """
    names = ("gates", "zones", "interaction")
    if not any(map(variance, cells.values())):
        return dict.fromkeys(names, AnovaTerm(None, None, None))
    levels = [(gates - 0.5, zones - 0.5) for (gates, zones), sample in cells.items() for _ in sample]
    values = [value for sample in cells.values() for value in sample]
    fit = OLS(values, [(gates, zones, gates * zones, 1) for gates, zones in levels]).fit()
    return {
        name: AnovaTerm(float(t**2), float(p), float(t**2 / (t**2 + fit.df_resid)))
        for name, t, p in zip(names, fit.tvalues, fit.pvalues, strict=False)
    }


def compute_contrast(treated: Sample, control: Sample) -> Contrast:
    """Compare two samples of equal size."""
    difference, size = fmean(treated) - fmean(control), len(treated)
    pooled = math.sqrt((variance(treated) + variance(control)) / 2)
    if not pooled:
        return Contrast(difference)
    d = difference / pooled
    margin = float(stats.norm.ppf(0.975)) * math.sqrt(2 / size + d**2 / (4 * size))
    welch = stats.ttest_ind_from_stats(difference, stdev(treated), size, 0, stdev(control), size, equal_var=False)
    return Contrast(difference, d, d - margin, d + margin, float(welch.pvalue))


def apply_bonferroni(p: float | None, test_count: int) -> float | None:
    return None if p is None else min(1.0, p * test_count)


def estimate_slope(xs: Sample, ys: Sample) -> Estimate:
    """Estimate the slope of the least-squares line. The result's `sd` is its standard error."""
    line = stats.linregress(xs, ys)
    value, error = float(line.slope), float(line.stderr)
    margin = float(stats.t.ppf(0.975, len(xs) - 2)) * error
    return Estimate(value, error, value - margin, value + margin)
