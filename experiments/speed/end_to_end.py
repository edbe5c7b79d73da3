"""Time whole commands as a user waits for them, and the demo beside Opacus with Stable-Baselines3.

    python experiments/speed/end_to_end.py [LOCOMOTION_FILE]

Run it on an idle machine. The file is HalfCheetah data, and its row is left out without one.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmark import hardware

import pdmbrl

PDMBRL, ROOT = (sys.executable, "-m", "pdmbrl"), Path(__file__).parents[2]
TABLE = [
    *("dataset=patients.csv", "columns.obs=fever,frail", "columns.action=dose", "columns.episode=id"),
    *("columns.time=time", "columns.outcome=recovered", "action_values.dose=[0,1,2]", "privacy.epsilon=3"),
]


def timed(*command: object) -> tuple[float, str]:
    """Seconds, and what was printed."""
    began = time.perf_counter()
    done = subprocess.run(list(map(str, command)), check=True, capture_output=True, text=True)
    return time.perf_counter() - began, done.stdout


def main() -> None:
    files = [Path(name).resolve() for name in sys.argv[1:]]
    os.chdir(work := tempfile.mkdtemp())
    os.environ["PDMBRL_HOME"] = work
    timed(sys.executable, ROOT / "docs" / "make_tables.py", 1000)
    commands = {
        "`--help`": ["--help"],
        "`budget`": ["budget", "epsilon=1", "sampling_rate=0.1", "rounds=500"],
        "`ledger`": ["ledger"],
        "`inspect`, the demo": ["inspect"],
        "`train`, 1,000 patients with no environment": ["train", *TABLE],
        **{
            f"`train`, {file.stem}": ["train", f"dataset={file}", "env=HalfCheetah-v5", "privacy.epsilon=8"]
            for file in files
        },
    }
    print(hardware(), "\n\n| Command | Time | Return |\n|---|---|---|")
    for name, arguments in commands.items():
        print(f"| {name} | {timed(*PDMBRL, *arguments)[0]:.1f} s | |", flush=True)
    own = timed(*PDMBRL, "train", "out=demo")[0]
    print(
        f"| `train`, the demo | {own:.1f} s | "
        f"{pdmbrl.evaluate(pdmbrl.EvaluateConfig('demo')).mean_return:.0f} |"
    )
    peer, printed = timed(sys.executable, Path(__file__).with_name("assembled.py"), "demo")
    scoring, mean_return = map(float, printed.split())
    print(
        f"| the same by Opacus and Stable-Baselines3 | {peer - scoring:.1f} s, "
        f"{(peer - scoring) / own:.1f}× | {mean_return:.0f} |"
    )


if __name__ == "__main__":
    main()
