"""One runner keeps, restores and publishes the part of any stage."""

import json
import math
from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch

from pdmbrl.config.recipe import NetworkRecipe, PretrainingRecipe
from pdmbrl.loading.releases import StoredWorld
from pdmbrl.models.parts import Part, flattened
from pdmbrl.privacy.budget import Request
from pdmbrl.privacy.guarantee import Guarantee
from pdmbrl.runs.folder import RunFolder
from pdmbrl.stages.behaviour import Behaviour
from pdmbrl.stages.dynamics import Dynamics
from pdmbrl.stages.lengths import Lengths
from pdmbrl.stages.runner import encoded, run_stages
from pdmbrl.stages.scales import Scales
from pdmbrl.stages.stage import Given, Stage, stage_from_json
from tests.made_tasks import walk
from tests.stages.fitting import SPACES, fit, gate_for

NETWORK = NetworkRecipe(1.0, (4,), 3, 0.5, 4)
PRIVACY = {"epsilon": 1.0, "delta": 1e-5, "accountant": "pld", "noise_seed": 0, "noise_multiplier": None}


@dataclass(frozen=True)
class EndingShare(Stage, gives="ending_share"):
    def requests(self):
        return [Request("ending_share")]

    def fit(self, gate, earlier):
        data = gate.records.data
        share = gate.mean("ending_share", [data.terminated[data.last_rows, None].astype(float)], 1.0)
        return Part({"share": torch.from_numpy(share)}, {"share": share[0]})


STAGES = [Lengths(), Scales(1), EndingShare(), Behaviour(NETWORK)]


def test_a_new_stages_part_reaches_the_findings_of_the_opened_file_in_float32():
    data, guarantee = walk(1000), Guarantee(math.inf, 0.0, "user").voided("it is a test")
    content = encoded(fit(STAGES, data), guarantee, {"method": "bc", "env": None, "privacy": PRIVACY})
    ((name, part),) = StoredWorld.decode(content).release.findings.items()
    assert name == "ending_share"
    assert float(part.tensor("share", 1)) == pytest.approx(data.terminated.sum() / 1000, abs=0.01)
    assert repr(part.values["share"]) == str(part.tensor("share", 1).numpy()[0])
    with pytest.raises(ValueError, match="no tensor share of shape"):
        part.tensor("share", 2)


@pytest.mark.parametrize("finished", range(1, len(STAGES) + 1))
def test_a_finished_stage_keeps_its_noise_and_its_rounds_across_a_resume(tmp_path, finished):
    data, given = walk(50), Given(SPACES, folder=RunFolder.create(tmp_path))
    first = run_stages(STAGES[:finished], gate_for(STAGES, data, seed=0), given)
    resumed = run_stages(STAGES, gate := gate_for(STAGES, data, seed=1), given)
    tensors, values = flattened({name: resumed[name] for name in first.done})
    torch.testing.assert_close(tensors, flattened(first.done)[0], rtol=0, atol=0)
    assert values == flattened(first.done)[1]
    assert gate.answered == {name: plan.rounds for name, plan in gate.plans.items()}
    with pytest.raises(ValueError, match="all are answered"):
        gate.mean("episode_length", [np.zeros((50, 1))], 1.0)


def test_a_stage_comes_back_from_json_and_nothing_else_does():
    stage = Dynamics(replace(NETWORK, hidden=(3, 5)), True, pretraining=PretrainingRecipe(7, 9))
    stated = json.loads(json.dumps(stage.to_json()))
    assert stage_from_json(stated) == stage
    for change in ({"stage": "runner"}, {"stage": "os"}, {"speed": 1}, {"network": "wide"}):
        with pytest.raises(ValueError, match=r"stage|network"):
            stage_from_json(stated | change)
