"""Comparisons of two responses to a prompt, as plain strings or as chat messages."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import replace
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pdmbrl.common.errors import UserError
from pdmbrl.data.messages import Text, checked_text, plain_text
from pdmbrl.data.preferences.pairs import TIE, TextPairs


def text_pairs(
    prompts: Sequence[Any] | None,
    first: Sequence[Any],
    second: Sequence[Any],
    labels: NDArray[Any],
    users: NDArray[Any] | None = None,
    source: str = "the preferences",
) -> TextPairs:
    """Pairs whose sides and rows are ordered by their text alone. A label is 1 where `second` won.

    In a chosen/rejected file the side is the label, and rows made from a ranking come in its order. After
    this, `labels` is the only thing that depends on who won, so randomising it hides the winner.
    """
    if not len(first):
        raise UserError(f"There are no comparisons in {source}. Give at least one labelled pair.")
    pairs, bare = (_ordered(prompts, first, second, labels, users, source, calls) for calls in (True, False))
    texts = attrgetter("prompts", "responses_a", "responses_b")
    return pairs if texts(pairs) == texts(bare) else replace(pairs, without_calls=bare)


def _ordered(
    prompts: Sequence[Any] | None,
    first: Sequence[Any],
    second: Sequence[Any],
    labels: NDArray[Any],
    users: NDArray[Any] | None,
    source: str,
    calls: bool,
) -> TextPairs:
    rows = []
    for index, (label, *sides) in enumerate(zip(labels.tolist(), first, second, strict=True)):
        place = f"in row {index + 1} of {source}"
        given = None if prompts is None else checked_text(prompts[index], f"The prompt {place}", calls)
        prompt, a, b = _split(given, *(checked_text(side, f"A response {place}", calls) for side in sides))
        if _digest(a) > _digest(b):
            a, b, label = b, a, 1 - label
        rows.append((prompt, a, b, TIE if a == b else label))
    names = [""] * len(rows) if users is None else [str(user) for user in users]
    order = sorted(range(len(rows)), key=lambda row: (_digest(rows[row][0]), rows[row][1:3], names[row]))
    shown, responses_a, responses_b, winners = map(list, zip(*(rows[row] for row in order), strict=True))
    ordered_users = None if users is None else users[order]
    return TextPairs(shown, responses_a, responses_b, np.array(winners, dtype=np.float64), ordered_users)


def _split(prompt: Text | None, a: Text, b: Text) -> tuple[str, str, str]:
    """The prompt and the two responses, where each side may repeat the whole conversation."""
    if isinstance(a, list) and isinstance(b, list):
        shared = 0
        while shared < min(len(a), len(b)) - 1 and a[shared] == b[shared]:
            shared += 1
        if shared:
            context = a[:shared]
            given: Text = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt or []
            if isinstance(given, list) and given and given[-1]["content"] not in plain_text(context):
                context = given + context
            return plain_text(context), plain_text(a[shared:]), plain_text(b[shared:])
    a, b = plain_text(a), plain_text(b)
    if prompt is not None:
        return plain_text(prompt), a, b
    # Whole transcripts: the prompt is the words that both begin with.
    same = next(
        (place for place, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b))
    )
    cut = max(0, *(a.rfind(space, 0, same) for space in " \n"))
    return a[:cut], a[cut:], b[cut:]


def _digest(*texts: str) -> str:
    return hashlib.sha256(json.dumps(texts).encode()).hexdigest()[:32]
