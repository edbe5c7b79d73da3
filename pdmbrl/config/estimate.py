"""Settings of `pdmbrl estimate` and `pdmbrl report`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import Field

from pdmbrl.common.errors import UserError
from pdmbrl.common.text import one_line
from pdmbrl.config.checking import Checked
from pdmbrl.config.limit_keys import LimitKeys
from pdmbrl.config.schema_keys import Population
from pdmbrl.config.train import TrainPrivacyConfig
from pdmbrl.config.value_types import Columns, Name, Number, Range

MOST_RUNS, MOST_OUTCOMES, MOST_GROUPS = 20, 10, 20


@dataclass(frozen=True)
class EstimateConfig(Checked):
    """The settings of `estimate`."""

    run: str | Path | tuple[str | Path, ...]
    """The run whose policy to judge, or several as run=[a,b]. Their intervals then hold together."""
    dataset: str | None = None
    """Logs of units that the policy was not trained on. Left out, those that `train estimate=true` set aside.
    """
    privacy: TrainPrivacyConfig = TrainPrivacyConfig()
    level: Annotated[Number, Field(ge=0.5, le=0.999, description="from 0.5 to 0.999")] = 0.9
    """The chance with which the intervals are to hold."""
    out: str | Path | None = None
    """The estimate's folder. Left out, the first free one of estimates/1, estimates/2, ... in the run's."""
    resume: bool = False
    """Finish the estimate in `out`. Give the same settings again."""
    columns: Columns | None = None
    """For tables: the roles that differ from those with which the run read its own data."""
    encoding: str | None = None
    """The encoding of a text file, such as cp1251. Left out, as in the run."""
    date_format: str | None = None
    """How a table spells its times, such as %d/%m/%Y. Left out, as in the run."""
    reward_formula: str | None = None
    """Judge by this reward. Left out, by a column that you name, the run's own formula, or the data's
    rewards.
    """
    env: str | None = None
    """Only to allow the import of a module:Id that someone else's run names. No step is taken in it."""
    population: Population | None = None
    """A name for these people, where the ledger would mistake them for others. Data that names one shares
    its ledger with all data of that name, and with no other."""

    return_range: Range | None = None
    """Public bounds on any episode's return, such as [0,500]. No rare outcome is then missed. Left out, the
    run's own."""
    outcomes: Name | tuple[Name, ...] | None = None
    """Columns to judge beside the reward, such as bleed,cost. Each is added up over an episode."""
    by: Name | None = None
    """Judge each group too, by this column in an episode's first row, or by a test such as 'age >= 65'."""
    rule: dict[str, Name] | None = None
    """Judge this in place of the run's policy: for an action column, a value or a formula, as in
    rule.offer=email or rule.dose='prev_dose * 1.1'."""
    allowed: str | None = None
    """A formula that every action which is judged must satisfy. Left out, the run's own. `none` lifts it."""
    limits: LimitKeys | None = None
    """Say whether a column stays within this, in the mean over episodes: limits.cost=40, or
    limits.bleed=logged. The run's own limits are judged too, unless you give another value, or `none`."""

    @property
    def outcome_names(self) -> tuple[str, ...]:
        given = self.outcomes.split(",") if isinstance(self.outcomes, str) else self.outcomes or ()
        return tuple(dict.fromkeys(filter(None, (one_line(name).strip() for name in given))))

    @property
    def runs(self) -> list[str | Path]:
        return list(self.run) if isinstance(self.run, tuple | list) else [self.run]

    def _check_together(self) -> None:
        if not 0 < len(self.runs) <= MOST_RUNS:
            raise UserError(f"`run` must name from 1 to {MOST_RUNS} runs, as in run=[runs/a,runs/b].")
        if len(self.outcome_names) > MOST_OUTCOMES:
            raise UserError(
                f"The limit is {MOST_OUTCOMES} outcomes. Each takes a part of epsilon, so name few."
            )
        if self.rule and len(self.runs) > 1:
            raise UserError("A rule takes the place of one run's policy. Name one run, or leave out rule.")
        if self.resume and not self.out:
            raise UserError("resume=true needs the estimate's folder. Add out=FOLDER.")
        if self.privacy.noise_multiplier is not None:
            raise UserError("An estimate takes no privacy.noise_multiplier. Give privacy.epsilon.")


@dataclass(frozen=True)
class ReportConfig(Checked):
    """The settings of `report`."""

    run: str | Path
    """A training run's folder, or its release/ folder."""
    out: str | Path | None = None
    """The HTML file. Left out, report.html in the run's folder, or for a bare release in the working one."""
    estimate: str | Path | None = None
    """The folder of the estimate to show. Left out, all of this policy's that you have made."""
    ledger: bool = False
    """Add the dataset's total epsilon. The ledger is sensitive, so the page is then not for publishing."""
