"""Write the small run and ledger that stand for the current format version.

    python tests/runs/formats/make_fixture.py

Run it once when the format version rises. The folders of released versions must never change: they are the
proof that old runs still open.
"""

import json
import os
import shutil
import tempfile
from pathlib import Path

from pdmbrl import load_policy
from pdmbrl.cli.main import main
from pdmbrl.runs.folder import FORMAT_VERSION

SETTINGS = (
    *("dataset=demo-50", "privacy.epsilon=8", "model.rounds=10", "model.hidden=[8]", "model.members=2"),
    *("prior.rounds=5", "prior.hidden=[8]", "policy.updates=20", "policy.hidden=[8]", "policy.anchor=1"),
    *("policy.batch_size=16", "policy.rollouts=8", "out=run"),
)
OBSERVATIONS = [[1.0, 0.0, 0.0], [-0.6, 0.8, 3.0], [0.0, -1.0, -7.5]]

if __name__ == "__main__":
    destination = Path(__file__).resolve().parent / f"v{FORMAT_VERSION}"
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        os.environ["PDMBRL_HOME"] = "home"
        assert main(["train", *SETTINGS]) == 0
        expected = {
            "observations": OBSERVATIONS,
            "actions": load_policy("run").predict(OBSERVATIONS)[0].tolist(),
        }
        Path("expected.json").write_text(json.dumps(expected) + "\n")
        for ledger in Path("home", "ledger").glob("*.json"):
            ledger.write_text(ledger.read_text().replace(f"{Path.cwd()}{os.sep}", ""))
        shutil.rmtree(destination, ignore_errors=True)
        unneeded = shutil.ignore_patterns("*lock", "*.spare", "*.png", "tensorboard")
        shutil.copytree(scratch, destination, ignore=unneeded)
