"""`pdmbrl queries`: segments to label, drawn from a released world model and so from no real trajectory."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pdmbrl.common.compute import exact_float32
from pdmbrl.common.console import warn
from pdmbrl.common.cores import shared_cores
from pdmbrl.common.destinations import refuse_inside_release
from pdmbrl.common.errors import UserError
from pdmbrl.config.queries import QueriesConfig
from pdmbrl.data.preferences.query_file import QUERY_FILE, Queries
from pdmbrl.loading.releases import open_release, read_world
from pdmbrl.nets.modules import ModuleFactory
from pdmbrl.rewards.labelling.drawing import draw_segments
from pdmbrl.rewards.labelling.labellers import simulated_labels, true_reward
from pdmbrl.rewards.labelling.pages import labelling_pages
from pdmbrl.rewards.labelling.scenes import scene_of
from pdmbrl.runs.files import write_atomically
from pdmbrl.runs.folder import RunFolder
from pdmbrl.tasks.known_names import shown_names
from pdmbrl.tasks.step_functions import StepFunction

PAGE_FILE = "label.html"
LABELS_FILE = "labels.jsonl"


@dataclass(frozen=True)
class QueriesResult:
    """Where `make_queries` wrote the segments, the labelling page and any simulated labels."""

    out: Path
    pairs: int
    page: Path
    labels: Path | None
    pages: tuple[Path, ...] = ()
    """`page`, and any further ones over which the pairs are split to keep each small enough to send."""


@shared_cores()
@exact_float32()
def make_queries(
    config: QueriesConfig,
    *,
    dynamics: ModuleFactory | None = None,
    termination_fn: StepFunction | None = None,
) -> QueriesResult:
    """Draw pairs of segments from a released world model, and write the page on which people label them.

    The segments are simulated, so they show no real trajectory, and drawing them spends no budget. With
    `config.users`, simulated users label them at once. `learn_reward` reads the folder that is written.

    Args:
        config: the run whose world model to use, the number and length of the segments, and a new folder.
        dynamics: the function that `train` was given, if it was given one.
        termination_fn: likewise.

    Returns:
        That folder, the number of pairs, the page, and the file of simulated labels if there is one.

    Raises:
        UserError: if the folder is not empty, or the run has no dynamics, is damaged, or is a stranger's
            and names an environment's module that `config.env` does not.
    """
    QueriesConfig.require(config)
    out = Path(config.out).expanduser()
    refuse_inside_release(out)
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise UserError(f"{out} exists and is not an empty folder. Choose another `out`.")
    release = open_release(config.run, config.env, dynamics, termination_fn=termination_fn)
    world, stored = release.simulator, read_world(RunFolder.open(config.run))
    private = stored.description.guarantee.private
    if not private:
        warn(f"{config.run} is not private, so its segments may give real trajectories away.")
    judge = true_reward(config.true_reward, world) if config.users else None
    usual_length = stored.description.parts.lengths.typical_length or world.horizon
    lead_in = min(config.lead_in, max(0, usual_length - config.segment_length))
    segments, endings = draw_segments(release, config.pairs, config.segment_length, lead_in, config.seed)
    if not (np.isfinite(segments.steps).all() and np.isfinite(endings.observations).all()):
        raise UserError(f"The world model in {config.run} gives values that are not finite. Get a new copy.")
    queries = Queries(segments, hashlib.sha256(stored.content).hexdigest(), private)
    scene = scene_of(world.env_id, world.spaces.env_settings, world.observation_dim)
    names = shown_names(world.schema, world.env_id, world.spaces.env_settings)
    first, *others = labelling_pages(queries, endings, world.schema, names, scene, config.goal)
    pages = {PAGE_FILE: first} | {f"label-{number}.html": page for number, page in enumerate(others, 2)}
    contents = {QUERY_FILE: queries.to_bytes()} | {name: page.encode() for name, page in pages.items()}
    if config.goal is None and not config.users:
        warn(
            "The page does not say what to judge by. Add goal='...', such as goal='Stay upright, with "
            "little effort'."
        )
    if judge is not None:
        name = {"queries": queries.name}
        lines = (f"{json.dumps(name | row)}\n" for row in simulated_labels(segments, judge, config))
        contents[LABELS_FILE] = "".join(lines).encode()
    for file, content in contents.items():
        write_atomically(out / file, content)
    return QueriesResult(
        out,
        config.pairs,
        out / PAGE_FILE,
        out / LABELS_FILE if judge else None,
        tuple(out / name for name in pages),
    )
