"""The budget that a task's columns need, beside what a method gives its networks."""

import math

from pdmbrl.config.recipe import ColumnsRecipe
from pdmbrl.methods.growth import USUAL_SIGNAL
from pdmbrl.methods.problem import Cohort, Problem
from pdmbrl.world.requests import partitions


def columns_recipe(
    problem: Problem,
    cohort: Cohort,
    learns_dynamics: bool,
    measures_effects: bool,
    finds_constants: bool,
) -> ColumnsRecipe:
    schema = problem.columns
    numbers = [column for column in schema.observations if not column.is_category]
    # With an environment, its own start states would have to fit whatever kind were found.
    finds_kinds = (
        learns_dynamics and bool(numbers) and (not problem.has_env or any(c.period for c in numbers))
    )
    by_category, by_cluster = partitions(schema) if measures_effects else (False, False)
    # The networks need only so much, so a strong signal goes mostly to the effects, which the policy rests
    # on.
    effects_share = round(min(2.0, max(0.4, 0.5 * math.sqrt(cohort.signal_to_noise / USUAL_SIGNAL))), 1)
    return ColumnsRecipe(
        kinds_share=0.015 * finds_kinds,
        constants_share=0.02 * (finds_constants and not problem.has_env),
        spreads_share=0.015
        * (learns_dynamics and problem.has_reward and (not problem.has_env or measures_effects)),
        values_share=0.08 * schema.selects_values,
        codes_share=0.08 if schema.categories else 0.005 * (finds_kinds and not problem.has_env),
        cells_share=0.35 * effects_share * by_cluster,
        effects_share=effects_share * measures_effects,
        effect_tables=by_category + by_cluster,
    )
