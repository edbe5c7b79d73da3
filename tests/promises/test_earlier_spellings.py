"""Cells that release e8c2dc2 read otherwise still give the digests that its runs and ledgers stored."""

from dataclasses import replace

import pytest

import pdmbrl
from pdmbrl.data.tables.reading import EARLIER
from pdmbrl.data.trajectories.fingerprint import fingerprint
from pdmbrl.pipeline.inputs import load_dataset

LOG = """episode;obs_dx;obs_zip;obs_sku;obs_level;obs_plan;action;reward
0;250.10;01234;38341003;38,5;Gold;0.50;1
0;250.1;1234;38341004.0;no;NA;0.25;0
1;2E1;02139;1,000;1;gold;0.5;1
1;20;;TRUE;7;none;0.25;0
2;V30;02139;1;7;Yes;0.5;1
2;V30;02139;1.50;7;Yes;0.5;1
"""
KEYS = {
    "columns": {"categorical": "obs_sku"},
    "categories": {
        "obs_dx": ["250.1", "V30"],
        "obs_zip": ["02139", "01234", "0.333333333"],
        "obs_plan": ["A", "B"],
    },
    "action_values": {"action": ["0.50", "0.25"]},
}
# What that release computed.
DIGEST = "c5b578b4bc559706a7f8f1c980dc051715bb32f9b9d0d93a24e0bee9fd56e6a8"
FINGERPRINT = "8defdabf8a6b9fc160add85b3353557cea0d1433202ba3a6c7c21db39d059f6b"


@pytest.fixture
def config(tmp_path):
    (tmp_path / "log.csv").write_text(LOG)
    return pdmbrl.TrainConfig(dataset=str(tmp_path / "log.csv"), **KEYS)


def test_an_unfinished_run_knows_its_data(config):
    assert load_dataset(replace(config, columns=config.columns | EARLIER)).digest() == DIGEST


def test_a_ledger_knows_its_data(config, tmp_path):
    (tmp_path / "log.csv").write_text(LOG.replace(";no;", ";0;"))
    categorical = "obs_dx,obs_zip,obs_sku,obs_plan,action"
    assert fingerprint(pdmbrl.load_trajectories(config.dataset, {"categorical": categorical})) == FINGERPRINT
