"""The Gaussian mechanisms that fitting a world model runs."""

from pdmbrl.config.recipe import WorldRecipe
from pdmbrl.privacy.budget import Request
from pdmbrl.privacy.statistics import MOMENT_ROUNDS, SEARCH_ROUNDS
from pdmbrl.tasks.schema import Schema

NETWORK_STAGES = ("dynamics", "prior", "start", "termination")
LENT_STAGES = ("fall_risk", "steadying", "selecting")
CODE_ROUNDS, CLUSTERING_ROUNDS, ERROR_ROUNDS, WIDENING_ROUNDS = 2, 13, 2, 3


def partitions(schema: Schema) -> tuple[bool, bool]:
    """Whether cells are the values of a category, and whether they are clusters. Both may be tried."""
    return bool(schema.categories), len(schema.observations) > 1 or not schema.categories


def requests(recipe: WorldRecipe) -> list[Request]:
    """Every Gaussian mechanism that `WorldFitter` runs for `recipe`."""
    networks = (recipe.model, recipe.prior, recipe.start, recipe.termination or recipe.ending)
    return [request for request in _statistics(recipe) if request.share] + [
        Request(name, network.share, network.sampling_rate, network.rounds, network.noise_multiplier)
        for name, network in zip(NETWORK_STAGES, networks, strict=True)
        if network
    ]


def _statistics(recipe: WorldRecipe) -> list[Request]:
    """All that there are, with a share of 0 for those that `recipe` does without."""
    ends, columns = recipe.termination or recipe.ending, recipe.columns
    tables = columns.effect_tables
    steadying, selecting = (
        part.votes_share if part else 0.0 for part in (recipe.steadying, recipe.selecting)
    )
    return [
        Request("scale_search", 0.6 * recipe.statistics_share, rounds=SEARCH_ROUNDS),
        Request("scale_moments", 0.4 * recipe.statistics_share, rounds=MOMENT_ROUNDS),
        Request("whitening", recipe.whitening_share),
        Request("episode_length", 0.02 * (recipe.horizon is None), rounds=10),
        Request("termination_rate", 0.01 * bool(ends)),
        Request("return_quantile", 0.01 * bool(recipe.prior and recipe.prior.keep < 1), rounds=12),
        Request("model_error", recipe.trust_share, rounds=ERROR_ROUNDS),
        Request("error_correlation", 0.01 * bool(recipe.samples and recipe.trust_share)),
        Request("episode_totals", 0.01 * bool(recipe.ending and recipe.prior)),
        Request("reward_spreads", columns.spreads_share, rounds=WIDENING_ROUNDS),
        Request("column_kinds", columns.kinds_share),
        Request("usual_values", 0.2 * columns.constants_share),
        Request("constant_columns", 0.8 * columns.constants_share),
        Request("category_values", columns.values_share),
        Request("unit_size", 0.003 * bool(columns.codes_share or tables)),
        Request("category_codes", columns.codes_share, rounds=CODE_ROUNDS),
        Request("cells", columns.cells_share, rounds=CLUSTERING_ROUNDS),
        Request("state_values", 0.17 * columns.effects_share, rounds=1 + 4 * tables),
        Request("action_effects", 0.83 * columns.effects_share, rounds=tables),
        Request("falls", 0.15 * steadying),
        Request("steadying_check", 0.85 * steadying),
        Request("overlap", 0.05 * selecting),
        Request("mixture", 0.15 * selecting),
        Request("close_clones", 0.2 * selecting, rounds=7),
        Request("good_episodes", 0.2 * selecting, rounds=12),
        Request("behaviours", 0.4 * selecting),
    ]


MECHANISMS = (*(request.name for request in _statistics(WorldRecipe(0.0, 0.0, None, None))), *NETWORK_STAGES)
"""The name of every Gaussian mechanism that some recipe runs."""
