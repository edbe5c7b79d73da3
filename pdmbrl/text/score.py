"""Scoring a file of texts, or one text, with a released reward."""

import json
from pathlib import Path

from pdmbrl.common.errors import UserError
from pdmbrl.config.score import ScoreConfig
from pdmbrl.data.messages import checked_text
from pdmbrl.data.text_files import read_text_rows
from pdmbrl.runs.files import write_atomically
from pdmbrl.text.reward import load_text_reward


def score(config: ScoreConfig) -> list[float]:
    """One score for each row, in order."""
    out = None if config.out is None else Path(config.out).expanduser()
    if out is not None and out.exists():
        raise UserError(f"{out} exists, and is never overwritten. Choose another `out`.")
    rows = (
        read_text_rows(config.texts)
        if config.texts
        else [{"prompt": config.prompt, "response": config.response}]
    )
    prompts, responses = [], []
    for number, row in enumerate(rows, 1):
        place = f"in row {number} of {config.texts}"
        prompts.append(checked_text(row.get("prompt") or "", f"`prompt` {place}"))
        responses.append(checked_text(row.get("response", row.get("completion")), f"`response` {place}"))
    scores = load_text_reward(config.reward, config.encoder, config.device, config.precision)(
        prompts, responses
    )
    if out is not None:
        lines = (
            json.dumps(row | {"score": value}, default=str) for row, value in zip(rows, scores, strict=True)
        )
        write_atomically(out, "".join(f"{line}\n" for line in lines).encode())
    return scores
