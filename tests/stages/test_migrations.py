"""What earlier releases paid for in their world models and checkpoints is all kept."""

import json
import math
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import pdmbrl
from pdmbrl.config.recipe import NetworkRecipe
from pdmbrl.loading.releases import open_release
from pdmbrl.migrations.checkpoints import upgrade_checkpoints
from pdmbrl.migrations.improvements import stored_improvement
from pdmbrl.models.parts import flattened
from pdmbrl.privacy.events import Event
from pdmbrl.privacy.gate import Gate
from pdmbrl.privacy.mechanisms import GaussianPlan
from pdmbrl.runs.folder import RunFolder
from pdmbrl.stages.behaviour import Behaviour
from pdmbrl.stages.dynamics import Dynamics
from pdmbrl.stages.ending import Ending
from pdmbrl.stages.lengths import Lengths
from pdmbrl.stages.runner import run_stages
from pdmbrl.stages.scales import Scales
from pdmbrl.stages.shared.records import Records
from pdmbrl.stages.stage import Given
from pdmbrl.stages.start import Start
from tests.promises.observing import attempt, copy_stored
from tests.references import seeded
from tests.releases import edit_tensors, stranger_copy
from tests.stages.made_logs import habits, slide

STORED, PROMISED = Path(__file__).with_name("stored"), Path(__file__).parents[1] / "promises" / "e8c2dc2"
LOGS = {"steadied": slide, "terminating": slide, "mixed": lambda: habits([-1.2, 1.2], [0, 1], [0, 0])}


def test_a_model_of_terminations_ends_episodes_where_it_did():
    env, ends = pdmbrl.WorldModelEnv(STORED / "terminating"), []
    for seed in range(8):
        env.reset(seed=seed)
        ends.append(next((step for step in range(100) if env.step(np.float32([1, -1, 0]))[2]), None))
    assert ends == json.loads((STORED / "terminating" / "ends.json").read_text())


@pytest.mark.parametrize(
    "run", [STORED / "steadied", PROMISED / "runs" / "customers"], ids=["steadied", "advised"]
)
def test_a_world_model_offers_the_policy_that_was_released_with_it(run):
    release = open_release(run)
    states, improved = release.simulator.reset(500, seeded()), stored_improvement(release)
    assert torch.equal(improved(states), pdmbrl.load_policy(run)(states))
    assert not torch.equal(improved(states), release.behaviour.actions(states))
    assert stored_improvement(open_release(STORED / "terminating")) is None


@pytest.mark.parametrize(
    ("run", "change"),
    [
        (STORED / "steadied", lambda tensors, _: tensors["steadying.reach"].fill_(1e30)),
        (STORED / "steadied", lambda tensors, _: tensors["steadying.network.weights"][:1].fill_(math.nan)),
        (STORED / "steadied", lambda tensors, _: tensors["actions.high"].zero_()),
        (STORED / "steadied", lambda tensors, _: tensors.update(stray=torch.ones(1))),
        (STORED / "steadied", lambda _, meta: meta.pop("horizon")),
        (STORED / "terminating", lambda tensors, _: tensors.pop("termination.oversampling")),
        (
            PROMISED / "runs" / "customers",
            lambda tensors, _: tensors.update({"effects.0.gains": torch.ones(1)}),
        ),
        (PROMISED / "runs" / "customers", lambda _, meta: meta["effects"][0].update(column=99)),
    ],
)
def test_damage_to_an_earlier_world_model_gets_one_message(tmp_path, run, change):
    release = stranger_copy(run, tmp_path / "release")
    edit_tensors(release / "world_model.safetensors", change)
    with pytest.raises(pdmbrl.UserError, match="is damaged"):
        pdmbrl.train(pdmbrl.TrainConfig(from_run=str(release), out=str(tmp_path / "again")))
    assert not (tmp_path / "again").exists()


def resumed(name, place, *lost):
    """The stored run's parts, had it stopped before it published, or before the `lost` checkpoints."""
    shutil.copytree(STORED / name, place, ignore=shutil.ignore_patterns("release", *(f"{n}.*" for n in lost)))
    folder, settings = (
        RunFolder.open(place),
        json.loads((STORED / name / "release" / "config.json").read_text()),
    )
    plan, world = folder.load_checkpoint("plan")[1], open_release(STORED / name).simulator
    events = [event for event in map(Event.from_json, plan["events"]) if event.mechanism == "gaussian"]
    asked = []

    class Counting(Gate):
        def noised_sum(self, name, question):
            asked.append(name)
            return super().noised_sum(name, question)

    def network(key):
        known = {k: v for k, v in settings[key].items() if k in NetworkRecipe.__dataclass_fields__}
        return NetworkRecipe(**known)

    ending = next((key for key in ("ending", "termination") if settings.get(key)), None)
    stages = [Lengths(), Scales(1), *([Start(network("start")), Ending(network(ending))] if ending else [])]
    stages += [Behaviour(network("prior"), bool(settings.get("selecting"))), Dynamics(network("model"))]
    plans = {
        e.name: GaussianPlan(e.name, e.unit, e.noise_multiplier, e.sampling_rate, e.rounds) for e in events
    }
    gate = Counting(Records(pdmbrl.load_trajectories(LOGS[name]())), plans, plan["noised_count"])
    upgrade_checkpoints(folder)
    return run_stages(stages, gate, Given(world.spaces, folder=folder)), asked


@pytest.mark.parametrize("name", LOGS)
def test_finished_checkpoints_give_the_model_that_was_released_and_draw_no_noise(tmp_path, name):
    parts, asked = resumed(name, tmp_path / "run")
    found, released = parts.release, open_release(STORED / name)
    assert asked == []
    assert found.behaviour.is_mixed == released.behaviour.is_mixed == (name == "mixed")
    torch.testing.assert_close(found.behaviour.clone.state_dict(), released.behaviour.clone.state_dict())
    torch.testing.assert_close(flattened(found.findings)[0], flattened(released.findings)[0])
    assert flattened(found.findings)[1] == flattened(released.findings)[1]
    for module in ("observations", "targets", "dynamics", "start", "ending"):
        modules = [getattr(release.simulator, module) for release in (found, released)]
        torch.testing.assert_close(*(each and each.state_dict() for each in modules))


@pytest.mark.parametrize(
    ("name", "lost", "left"),
    [("mixed", [], 200 - 160), ("steadied", ["steadying", "steadying_check"], 200 - 60)],
)
def test_the_dynamics_get_no_round_that_another_network_has_had(tmp_path, name, lost, left):
    later = ("dynamics", "model_error", "error_correlation", "episode_totals")
    assert resumed(name, tmp_path / "run", *lost, *later)[1] == ["dynamics"] * left


def test_terminations_that_were_paid_for_and_not_begun_are_learned_as_endings(tmp_path):
    parts, asked = resumed("terminating", tmp_path / "run", "termination", "prior", "dynamics")
    assert set(asked) == {"termination", "prior", "dynamics"}
    states, push = torch.tensor([[0.0, 0.0], [0.95, 0.0]]), torch.tensor([[0.6, -0.6, 0.0]] * 2)
    world = parts.release.simulator
    far, near = world.ending(world.observations(states), world.actions(push))[0]
    assert far < 0.05 < 0.5 < near


def test_an_earlier_run_that_has_lost_a_checkpoint_is_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(copy := copy_stored(tmp_path / "stored", PROMISED))
    monkeypatch.setenv("PDMBRL_HOME", str(copy / "home"))
    for path in Path("unfinished/doses/sensitive").glob("statistics.*"):
        path.unlink()
    shutil.rmtree("unfinished/doses/tensorboard/statistics")
    status, _, message = attempt("train", "resume=true", "out=unfinished/doses", "dataset=data/doses.csv")
    assert status == 2
    assert "has shown noised values" in " ".join(message.split())
