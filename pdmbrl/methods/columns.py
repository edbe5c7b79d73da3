"""The budget that a task's columns need, beside what a method gives its networks."""

from pdmbrl.config.recipe import ColumnsRecipe
from pdmbrl.methods.problem import Cohort, Problem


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
    return ColumnsRecipe(
        kinds_share=0.015 * finds_kinds,
        constants_share=0.02 * (finds_constants and not problem.has_env),
        spreads_share=0.015
        * (learns_dynamics and problem.has_reward and (not problem.has_env or measures_effects)),
        values_share=0.08 * schema.selects_values,
        codes_share=0.08 if schema.categories else 0.005 * (finds_kinds and not problem.has_env),
    )
