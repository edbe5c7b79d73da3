"""Samples of the real D4RL sets, through the reader, the termination rules and `method=mopo`.

    python experiments/datasets/d4rl_samples.py WORK hopper-medium.npz walker2d-expert.npz ...

A file's name begins with its task. The table goes to d4rl_samples.csv, beside this script.
"""

import argparse
import csv
import json
from pathlib import Path

import torch

import pdmbrl
from pdmbrl.data.trajectories.named import D4RL_ENVS
from pdmbrl.tasks.task import load_task

# A sample has about 10,000 steps, so these are some fifty epochs. The policy only shows that the run ends.
MODEL, POLICY = pdmbrl.ModelConfig(rounds=2000), pdmbrl.PolicyConfig(updates=500)
# The samples have no time-outs, and their next observations are part of what is measured.
COLUMNS = {"ends": "breaks", "final_obs": "keep"}


def figures(sample: Path, work: Path) -> dict[str, object]:
    env, data, run = (
        D4RL_ENVS[sample.name.split("-")[0]],
        pdmbrl.load_trajectories(sample, COLUMNS),
        work / sample.stem,
    )
    rule = load_task(env).terminated
    ruled = rule(torch.tensor(data.next_observations)).numpy() if rule else False
    config = pdmbrl.TrainConfig(
        dataset=str(sample),
        columns=COLUMNS,
        env=env,
        method="mopo",
        model=MODEL,
        policy=POLICY,
        out=str(run),
        resume=True,
    )
    pdmbrl.train(config)
    return {
        "sample": sample.stem,
        "steps": data.steps,
        "episodes": len(data.lengths),
        "terminations": int(data.terminated.sum()),
        "rule_disagrees": int(((ruled != data.terminated) & data.has_next).sum()),
        "held_out_error": round(json.loads((run / "release/config.json").read_text())["held_out_error"], 4),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("work", type=Path)
    parser.add_argument("samples", type=Path, nargs="+")
    arguments = parser.parse_args()
    rows = [figures(sample, arguments.work) for sample in arguments.samples]
    with Path(__file__).with_suffix(".csv").open("w") as file:
        writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
