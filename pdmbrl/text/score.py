"""Scoring a file of texts, or one text, with a released reward."""

import json
from pathlib import Path

from pdmbrl.common.cores import shared_cores
from pdmbrl.common.destinations import refuse_inside_release
from pdmbrl.common.errors import UserError
from pdmbrl.config.score import ScoreConfig
from pdmbrl.data.preferences.exchanges import Exchanges, read_exchanges
from pdmbrl.runs.files import write_atomically
from pdmbrl.text.reward import load_text_reward


@shared_cores()
def score(config: ScoreConfig) -> list[float]:
    """One score for each row, in order."""
    ScoreConfig.require(config)
    out = None if config.out is None else Path(config.out).expanduser()
    if out is not None:
        refuse_inside_release(out)
    if out is not None and out.exists():
        raise UserError(f"{out} exists, and is never overwritten. Choose another `out`.")
    exchanges = (
        read_exchanges(config.texts, config.encoding)
        if config.texts
        else Exchanges("the command", [{"prompt": config.prompt, "response": config.response}])
    )
    rows = exchanges.rows
    prompts = exchanges.texts("prompt", optional=True)
    responses = exchanges.texts("response")
    scores = load_text_reward(config.reward, config.encoder, config.device, config.precision)(
        prompts, responses
    )
    if out is not None:
        lines = (
            json.dumps(row | {"score": value}, default=str) for row, value in zip(rows, scores, strict=True)
        )
        write_atomically(out, "".join(f"{line}\n" for line in lines).encode())
    return scores
