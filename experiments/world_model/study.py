"""What lowers the private model's error, and whether the policy's return follows.

    python experiments/world_model/study.py DATA FRESH_DATA ENV WORK [VARIANT ...]

Each variant adds one row to results.csv. Those that are there are skipped, and an unfinished run in WORK
is resumed. Every run spends its epsilon, so use generated data.
"""

import argparse
import csv
from itertools import product
from pathlib import Path

from error import HORIZONS, measure

import pdmbrl
from pdmbrl.cli.main import main as command_line

TABLE = Path(__file__).with_name("results.csv")
ERRORS = ["_".join(parts) for parts in product(("logged", "learned"), ("mean", "median"), map(str, HORIZONS))]
COLUMNS = ["data", "variant", *ERRORS, "return", "settings"]

WIDE = (
    "model.share=0.7 prior.share=0.23 model.members=1 model.snapshots=3 model.hidden=[128,128] "
    "model.batch_size=256 model.rounds=400"
)
# The prior keeps its share of the budget, but is not worth training where no policy follows.
MODEL_ONLY = f"{WIDE} stage=model prior.rounds=1"
VARIANTS = {
    "defaults": "",
    "wide": MODEL_ONLY,
    "wide, no noise": f"{MODEL_ONLY} privacy.epsilon=inf",
    "wide, last state alone": f"{MODEL_ONLY} model.snapshots=1",
    "wide, more rounds": f"{MODEL_ONLY} model.rounds=1200 model.sampling_rate=0.07",
    "wide, more rows": f"{MODEL_ONLY} model.batch_size=1000",
    "wide, faster": f"{MODEL_ONLY} model.learning_rate=0.3",
    "wide, slower": f"{MODEL_ONLY} model.learning_rate=0.07",
    "wide, no weight decay": f"{MODEL_ONLY} model.weight_decay=0",
    "one narrow member": f"{MODEL_ONLY} model.hidden=[64,64]",
    "deep": f"{MODEL_ONLY} model.hidden=[80,80,80,80]",
    "wide, with a loose policy": f"{WIDE} policy.anchor=1 policy.ceiling=inf",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("data", "fresh_data", "env", "work"):
        parser.add_argument(name)
    parser.add_argument("variants", nargs="*", default=list(VARIANTS))
    arguments = parser.parse_args()
    data, fresh = Path(arguments.data).stem, pdmbrl.load_trajectories(arguments.fresh_data)
    if not TABLE.exists():
        TABLE.write_text(",".join(COLUMNS) + "\n")
    done = {(row["data"], row["variant"]) for row in csv.DictReader(TABLE.read_text().splitlines())}
    for variant in (name for name in arguments.variants if (data, name) not in done):
        # Of a key that stands twice, the later value counts.
        settings = dict(word.split("=") for word in f"privacy.epsilon=8 {VARIANTS[variant]}".split())
        words = [f"{key}={value}" for key, value in settings.items()]
        run = Path(arguments.work, data, variant.replace(",", "").replace(" ", "-"))
        if command_line(
            [
                "train",
                f"dataset={arguments.data}",
                f"env={arguments.env}",
                f"out={run}",
                "resume=true",
                *words,
            ]
        ):
            raise SystemExit(f"The variant '{variant}' failed.")
        row = {"data": data, "variant": variant, **measure(run, fresh), "settings": " ".join(words)}
        with TABLE.open("a") as file:
            csv.DictWriter(file, COLUMNS, lineterminator="\n").writerow(row)


if __name__ == "__main__":
    main()
