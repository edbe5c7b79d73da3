"""The limits on a task's width, which keep a run within a few gigabytes beside its data."""

from pdmbrl.common.errors import UserError
from pdmbrl.config import limits
from pdmbrl.data.limits import check_bytes
from pdmbrl.pipeline.inputs import Dataset
from pdmbrl.tasks.schema import MOST_ONE_HOT


def check_widths(dataset: Dataset) -> None:
    """A category whose values are yet to be selected counts as the widest that it could be."""
    data, schema = dataset.records.data, dataset.spaces.schema
    open_columns = sum(column.values is None for column in schema.categories.values())
    inputs = schema.state_width + schema.history * open_columns * (MOST_ONE_HOT - 1) + schema.action_width
    if inputs > limits.MAX_INPUTS:
        remedy = "Lower history, or leave" if schema.history > 1 else "Leave"
        raise UserError(
            f"A step would be {inputs:,} inputs to a network, and the limit is {limits.MAX_INPUTS:,}. "
            f"Each value of a discrete action is one. {remedy} out columns or action values."
        )
    sizes = [len(column.codes) for column in schema.categories.values()]
    if sum(sizes) > limits.MAX_CATEGORY_VALUES:
        raise UserError(
            f"The categories list {sum(sizes):,} values, and the limit is {limits.MAX_CATEGORY_VALUES:,}. "
            "Leave out a column, or list only its common values."
        )
    if (effects := max(sizes, default=0) * sum(schema.group_sizes)) > limits.MAX_EFFECTS:
        raise UserError(
            f"The largest category's values and the discrete actions make {effects:,} pairs, and the "
            f"limit is {limits.MAX_EFFECTS:,}. List fewer of either."
        )
    if schema.history > 1:
        what = f"its {data.steps:,} steps with history={schema.history}"
        check_bytes(data.source, 4 * data.steps * schema.state_dim, what)
