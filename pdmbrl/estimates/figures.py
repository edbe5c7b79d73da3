"""From a finding to the figures that are published."""

import math

from pdmbrl.estimates.findings import Finding
from pdmbrl.estimates.logged import Logged, ReturnRange
from pdmbrl.models.judgement import Figures, Verdict


def figures_of(finding: Finding, logs: Logged, quantile: float, stated: ReturnRange | None = None) -> Figures:
    logged, gain, horizon = logs.mean, finding.gain, logs.horizon
    margin = quantile * logged.error + logged.clipping
    logged_ends, gain_ends = [logged.value - margin, logged.value + margin], list(finding.interval(quantile))
    # The two errors share their sampling, by an amount that is not measured, so they nearly add.
    ends = [logged.value + end + side * 0.8 * margin for end, side in zip(gain_ends, (-1, 1), strict=True)]
    if horizon.cut_short and not horizon.shows_ends:
        # The short episodes may have ended unmarked, and then the logs are whole as they stand.
        cut, share = logs.as_cut.value, logs.steps.length / (horizon.limit or 1)
        logged_ends += [cut - margin, cut + margin]
        gain_ends += [end * min(share, 1.0) for end in gain_ends]
        ends += [cut + min(gain_ends) - margin, cut + max(gain_ends) + margin]
    # Units past the clip would show that the range does not hold.
    least, most = stated if stated and logged.clipping in (0, math.inf) else (-math.inf, math.inf)

    def in_range(value: float) -> float:
        return published(min(max(value, least), most))

    return Figures(
        estimate=in_range(logged.value + gain.value) if finding.has_figure else None,
        low=in_range(min(ends)),
        high=in_range(max(ends)),
        logged=in_range(logged.value),
        logged_low=in_range(min(logged_ends)),
        logged_high=in_range(max(logged_ends)),
        gain=published(gain.value) if finding.has_figure else None,
        gain_low=published(min(gain_ends)),
        gain_high=published(max(gain_ends)),
    )


def verdict_of(figures: Figures) -> Verdict:
    return "better" if figures.gain_low > 0 else "worse" if figures.gain_high < 0 else "undecided"


def published(value: float) -> float:
    """Six digits hold none of the noise's low bits."""
    return float(f"{value:.6g}")
