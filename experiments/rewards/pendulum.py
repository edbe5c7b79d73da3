"""The whole loop on the Pendulum demo without its rewards: trajectories at ε = 1, and 500 users at ε = 3.

python experiments/rewards/pendulum.py WORK_FOLDER [SEEDS]

The noise is real, so a rerun gives other numbers. Every step is a `pdmbrl` command.
"""

import contextlib
import io
import json
import os
import sys
from pathlib import Path

import numpy as np
import torch
from study import Results, fit, print_table

from pdmbrl.cli.main import main as pdmbrl
from pdmbrl.config.reward import RewardConfig
from pdmbrl.data.preferences.load import load_preferences
from pdmbrl.data.trajectories.demo import pendulum_demo
from pdmbrl.loading.releases import load_reward_model
from pdmbrl.models.reward import RewardModel

METHODS = ("mle", "rr", "group", "user_dp_sgd", "aup", "user_adaptive")
ARMS = [*((method, "linear") for method in METHODS), ("user_dp_sgd", "mlp"), ("user_adaptive", "mlp")]
DEMO = pendulum_demo()


def command(*arguments: str) -> dict:
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        if status := pdmbrl([*arguments, "json=true"]):
            sys.exit(status)
    return json.loads(printed.getvalue())


def correlation(model: RewardModel) -> float:
    """With the true reward, over the steps of the real trajectories."""
    learned = model(torch.from_numpy(DEMO.observations), torch.from_numpy(DEMO.actions))
    return float(np.corrcoef(learned, DEMO.rewards)[0, 1])


def labels_for(work: Path, seed: int) -> Path:
    run, data = work / str(seed), work / "no_rewards.npz"
    if not (run / "queries").exists():
        keys = f"dataset={data}", "env=Pendulum-v1", "privacy.epsilon=1", f"seed={seed}"
        command("train", *keys, "stage=model", f"out={run / 'model'}", "resume=true")
        command("queries", f"run={run / 'model'}", "users=500", f"seed={seed}", f"out={run / 'queries'}")
    return run / "queries"


def whole_loop(work: Path, seed: int) -> dict[str, float]:
    model, reward, policy = (work / str(seed) / name for name in ("model", "reward", "policy"))
    command(
        "reward", f"preferences={labels_for(work, seed)}", "privacy.epsilon=3", f"out={reward}", "resume=true"
    )
    command("train", f"from={model}", f"reward={reward}", f"seed={seed}", f"out={policy}", "resume=true")
    stated = json.loads((policy / "release" / "privacy.json").read_text())
    return {
        "return": command("evaluate", f"run={policy}", "episodes=100")["mean_return"],
        "correlation": correlation(load_reward_model(reward)),
        "private": stated["private"],
        "trajectory_epsilon": stated["epsilon"],
        "user_epsilon": stated["reward"]["epsilon"],
    }


def reversed_loop(work: Path, seed: int) -> dict[str, float]:
    """The control: with every label read the other way round, a policy that follows the reward must fail."""
    model, reward, policy = (
        work / str(seed) / name for name in ("model", "reversed_reward", "reversed_policy")
    )
    command("reward", f"preferences={labels_for(work, seed)}", "labels=[1,0]", f"out={reward}", "resume=true")
    command("train", f"from={model}", f"reward={reward}", f"seed={seed}", f"out={policy}", "resume=true")
    return {"return": command("evaluate", f"run={policy}", "episodes=100")["mean_return"]}


def reward_alone(work: Path, method: str, model: str, seed: int) -> dict[str, float]:
    pairs = load_preferences(RewardConfig(str(labels_for(work, seed))))
    return {"correlation": correlation(fit(pairs, method, 3, seed, model=model))}


def main(work: Path, seeds: int) -> None:
    work.mkdir(parents=True, exist_ok=True)
    os.environ["PDMBRL_HOME"] = str(work / "ledger")
    ends = np.isin(np.arange(DEMO.steps), DEMO.last_rows)
    np.savez(work / "no_rewards.npz", observations=DEMO.observations, actions=DEMO.actions, timeouts=ends)
    rewards, loops = Results("pendulum_rewards", ("method", "model", "seed")), Results("pendulum", ("seed",))
    for seed in range(seeds):
        for arm in ARMS:
            rewards.add((*arm, seed), reward_alone, work, *arm, seed)
        loops.add((seed,), whole_loop, work, seed)
    control = Results("pendulum_reversed", ("seed",))
    control.add((0,), reversed_loop, work, 0)
    print(f"Return with reversed labels: {control.rows[0]['return']}\n")
    rows = [[*arm, f"{values.mean():.3f}"] for arm, values in rewards.values("correlation").items()]
    print_table(["method", "model", "correlation"], rows)
    print_table(list(loops.rows[0]), [row.values() for row in loops.rows])


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 3)
