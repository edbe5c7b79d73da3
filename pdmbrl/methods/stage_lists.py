"""A recipe as a list of stages."""

from pdmbrl.config.recipe import ExactRecipe, WorldRecipe
from pdmbrl.stages.behaviour import Behaviour
from pdmbrl.stages.category_codes import CategoryCodes
from pdmbrl.stages.columns import Columns
from pdmbrl.stages.dynamics import Dynamics
from pdmbrl.stages.ending import Ending
from pdmbrl.stages.episode_totals import EpisodeTotals
from pdmbrl.stages.error_correlation import ErrorCorrelation
from pdmbrl.stages.exact_dynamics import ExactDynamics
from pdmbrl.stages.lengths import Lengths
from pdmbrl.stages.model_error import MeasuredError
from pdmbrl.stages.return_quantile import ReturnQuantile
from pdmbrl.stages.scales import Scales
from pdmbrl.stages.stage import Stage
from pdmbrl.stages.start import Start
from pdmbrl.stages.whitening import Whitening


def stages_of(recipe: WorldRecipe, ensemble: ExactRecipe | None = None) -> list[Stage]:
    columns, prior, ending = recipe.columns, recipe.prior, recipe.ending or recipe.termination
    keep, error = prior.keep if prior else 1.0, recipe.trust_share
    settling = columns.values_share, columns.constants_share, columns.kinds_share
    with_targets = bool(recipe.model or ensemble) or keep < 1
    listed = [
        any(settling) and Columns(*settling, recipe.start is not None),
        Lengths(recipe.horizon, 0.02 * (recipe.horizon is None), 0.01 * bool(ending)),
        Scales(recipe.statistics_share, with_targets, columns.spreads_share, ensemble is not None),
        columns.codes_share and CategoryCodes(columns.codes_share),
        recipe.whitening_share and Whitening(recipe.whitening_share, recipe.model is not None),
        keep < 1 and ReturnQuantile(keep),
        recipe.start and Start(recipe.start),
        ending and Ending(ending),
        prior and Behaviour(prior, recipe.selecting.votes_share if recipe.selecting else 0.0),
        recipe.model and Dynamics(recipe.model, recipe.samples, bool(error), recipe.pretraining),
        ensemble and ExactDynamics(ensemble, recipe.samples),
        error and MeasuredError(error),
        error and recipe.samples and ErrorCorrelation(),
        recipe.ending and prior and EpisodeTotals(),
    ]
    return [stage for stage in listed if isinstance(stage, Stage)]
