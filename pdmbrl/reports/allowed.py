"""What a policy may not do, in plain words."""

from pdmbrl.common.text import one_line
from pdmbrl.tasks.schema import Schema

_MOST_NAMED = 12


def allowed_findings(text: str | None, schema: Schema) -> list[str]:
    """One paragraph, or none where every action is allowed."""
    sentences = (
        [] if text is None else [f"The policy takes only actions that keep this rule: {one_line(text)}."]
    )
    for column in (column for column in schema.actions if column.mask):
        pairs = [
            f"{flag} for {value}" for flag, value in zip(column.mask, column.codec.own_values, strict=True)
        ]
        named = ", ".join(pairs[:_MOST_NAMED]) + ", and so on" * (len(pairs) > _MOST_NAMED)
        sentences.append(f"It takes a value of {column.name} only where its flag is 1: {named}.")
    closing = "A blank cell permits nothing, and where no action is allowed it gives none."
    return [" ".join([*sentences, closing])] if sentences else []
