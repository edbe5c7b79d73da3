"""Made `stored/`, with kinds of run that `tests/promises` lacks. It runs under the release that it names.

PYTHONPATH=CHECKOUT python tests/stages/make_stored.py 5ea8177|e8c2dc2
"""

import json
import shutil
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from made_logs import habits, slide

import pdmbrl
from pdmbrl.cli.main import main

STORED = Path(__file__).with_name("stored")
PRIVATE = ("privacy.epsilon=8", "privacy.noise_seed=0", "prior.hidden=[8]", "prior.batch_size=32")
SLIDING = ("action_low=-1", "action_high=1", "horizon=100")


def episode_ends(run):
    """The step at which each of some seeded episodes terminates."""
    env, ends = pdmbrl.WorldModelEnv(run), []
    for seed in range(8):
        env.reset(seed=seed)
        ends.append(next((step for step in range(100) if env.step(np.float32([1, -1, 0]))[2]), None))
    return ends


def store(name, logs, *keys):
    with tempfile.TemporaryDirectory() as folder:
        data, run = Path(folder, "logs.npz"), Path(folder, "run")
        np.savez(data, **logs)
        assert main(["train", f"dataset={data}", f"out={run}", *PRIVATE, *keys]) == 0
        left_out = shutil.ignore_patterns("*.spare", "*.png", "lock", "run.checkpoint", "tensorboard")
        shutil.copytree(run, STORED / name, ignore=left_out)


if sys.argv[1] == "5ea8177":
    store(
        "terminating",
        slide(),
        *SLIDING,
        "stage=model",
        "prior.rounds=5",
        "model.rounds=60",
        "model.hidden=[8]",
    )
    (STORED / "terminating" / "ends.json").write_text(json.dumps(episode_ends(STORED / "terminating")))
else:
    from pdmbrl.methods import private

    # A `model.*` key would keep the dynamics from lending their rounds.
    small = {"hidden": (8,), "rounds": 200, "batch_size": 16, "curvature": "gaussian", "draws": 0}
    private.grown = lambda model, *_: replace(model, **small)
    store("steadied", slide(), *SLIDING, "task_size=large", "prior.rounds=60")
    mixed = habits([-1.2, 1.2], [0, 1], [0, 0])
    store(
        "mixed", mixed, "env=Pendulum-v1", "horizon=40", "task_size=large", "prior.rounds=60", "stage=model"
    )
