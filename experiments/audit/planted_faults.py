"""How often the audit flags each planted fault, and an honest run. Those in faults.csv are skipped.

python -m experiments.audit.planted_faults
"""

import csv
import tempfile
from itertools import product
from pathlib import Path

import pytest

import pdmbrl
from tests.audit.faults import FAULTS

TABLE = Path(__file__).with_name("faults.csv")
HONEST, AUDITS, HONEST_AUDITS = "none", 10, 20
# Far smaller than the default run, in which a fault shows more clearly.
SMALL = {
    "dataset": "demo-100",
    "horizon": 12,
    "model": pdmbrl.ModelConfig(rounds=30, sampling_rate=0.3, batch_size=8),
    "prior": pdmbrl.PriorConfig(rounds=5, batch_size=8),
    "canaries": 500,
    "membership": False,
}


def is_flagged(fault: str, epsilon: float) -> bool:
    with tempfile.TemporaryDirectory() as out, pytest.MonkeyPatch.context() as patch:
        if fault != HONEST:
            FAULTS[fault][0](patch.setattr)
        privacy = pdmbrl.TrainPrivacyConfig(epsilon=epsilon)
        return pdmbrl.audit(pdmbrl.AuditConfig(out=out, privacy=privacy, **SMALL)).violated


if __name__ == "__main__":
    if not TABLE.exists():
        TABLE.write_text("fault,epsilon,flagged,audits\n")
    for fault, epsilon in product((HONEST, *FAULTS), (1, 8)):
        if f"\n{fault},{epsilon}," not in TABLE.read_text():
            audits = HONEST_AUDITS if fault == HONEST else AUDITS
            flagged = sum(is_flagged(fault, epsilon) for _ in range(audits))
            with TABLE.open("a") as file:
                csv.writer(file, lineterminator="\n").writerow([fault, epsilon, flagged, audits])
