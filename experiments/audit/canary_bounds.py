"""The audit's bounds on the demo with default settings, and on every preference method.

python experiments/audit/canary_bounds.py > experiments/audit/results.csv
"""

import csv
import math
import sys
import tempfile

from pdmbrl.auditing.report import audit
from pdmbrl.config.audit import AuditConfig
from pdmbrl.config.train import TrainPrivacyConfig
from pdmbrl.rewards.methods import UNITS

if __name__ == "__main__":
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(["method", "epsilon_claimed", "epsilon_lower_bound", "correct", "guesses", "canaries"])
    for method in (None, *(name for name in UNITS if name != "mle")):
        for epsilon in (1.0, 8.0, math.inf):
            with tempfile.TemporaryDirectory() as out:
                privacy = TrainPrivacyConfig(epsilon=epsilon)
                result = audit(
                    AuditConfig(out=out, privacy=privacy, membership=False, preference_method=method)
                )
            bounds = (f"{result.epsilon_claimed:.3f}", f"{result.epsilon_lower_bound:.2f}")
            writer.writerow([method or "private", *bounds, result.correct, result.guesses, result.canaries])
