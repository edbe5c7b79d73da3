"""How often the audit flags randomised response, whose epsilon is exact and leaves the bound no slack.

python experiments/audit/false_alarms.py
"""

import math
import tempfile

from pdmbrl.auditing.report import audit
from pdmbrl.config.audit import AuditConfig
from pdmbrl.config.train import TrainPrivacyConfig

REPEATS = 200

if __name__ == "__main__":
    results, privacy = [], TrainPrivacyConfig(epsilon=1)
    for _ in range(REPEATS):
        with tempfile.TemporaryDirectory() as out:
            results.append(
                audit(AuditConfig(out=out, privacy=privacy, membership=False, preference_method="rr"))
            )
    right = sum(result.correct for result in results) / sum(result.guesses for result in results)
    print(f"{sum(result.violated for result in results)} of {REPEATS} audits were flagged.")
    print(f"{right:.2%} of guesses were right; epsilon = 1 allows {math.e / (1 + math.e):.2%}.")
