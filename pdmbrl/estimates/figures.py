"""From a finding to the figures that are published."""

import math

from pdmbrl.estimates.findings import Finding
from pdmbrl.estimates.logged import Logged, ReturnRange
from pdmbrl.models.judgement import Figures, Verdict


def figures_of(
    finding: Finding, logs: Logged, quantile: float, stated: ReturnRange | None = None, is_sure: bool = True
) -> Figures:
    """Within the `stated` range. One that `is_sure` to hold needs no sign of that from the logs."""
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
    least, most = (
        stated if stated and (is_sure or logged.clipping in (0, math.inf)) else (-math.inf, math.inf)
    )

    def in_range(value: float) -> float:
        return published(min(max(value, least), most))

    def gained(value: float, lowest: float, highest: float) -> float:
        """As far as the range leaves room beside a logged return from `lowest` to `highest`."""
        down, up = least - min(max(highest, least), most), most - max(min(lowest, most), least)
        return published(min(max(value, down), up) if math.isfinite(value + lowest + highest) else value)

    low, high = (gained(end(gain_ends), min(logged_ends), max(logged_ends)) for end in (min, max))
    return Figures(
        estimate=in_range(logged.value + gain.value) if finding.has_figure else None,
        low=in_range(min(ends)),
        high=in_range(max(ends)),
        logged=in_range(logged.value),
        logged_low=in_range(min(logged_ends)),
        logged_high=in_range(max(logged_ends)),
        gain=min(max(gained(gain.value, logged.value, logged.value), low), high)
        if finding.has_figure
        else None,
        gain_low=low,
        gain_high=high,
    )


def verdict_of(figures: Figures) -> Verdict:
    return "better" if figures.gain_low > 0 else "worse" if figures.gain_high < 0 else "undecided"


def published(value: float) -> float:
    """Six digits hold none of the noise's low bits."""
    return float(f"{value:.6g}")
