"""The order of a run's stages, and of what it writes."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from pdmbrl.common.compute import Compute, choose_compute
from pdmbrl.common.console import note
from pdmbrl.common.errors import UserError
from pdmbrl.config.recipe import PolicyRecipe
from pdmbrl.config.train import TrainConfig
from pdmbrl.config.train_checks import check_settings
from pdmbrl.data.trajectories.fingerprint import fingerprint, partitions
from pdmbrl.methods import recipes
from pdmbrl.models.policy import POLICY_FILE, Policy
from pdmbrl.models.world import WORLD_MODEL_FILE, WorldModel
from pdmbrl.pipeline.inputs import Dataset, load_dataset, problem_of
from pdmbrl.pipeline.resuming import TRAINING
from pdmbrl.pipeline.reuse import LearnedReward, digest, inherited, mopo_dataset
from pdmbrl.policy.training import learned_reward, model_reward, train_policy
from pdmbrl.privacy.guarantee import Guarantee
from pdmbrl.privacy.ledger import Ledger
from pdmbrl.privacy.ledger_account import Entry
from pdmbrl.privacy.ledger_charge import charged, enter_finished
from pdmbrl.reports.curves import learning_curve_png
from pdmbrl.reports.statement import statement
from pdmbrl.runs.folder import RunFolder
from pdmbrl.runs.interrupts import deferred_interrupts
from pdmbrl.runs.journal import History, Journal
from pdmbrl.runs.lifecycle import Lifecycle, Start, publish
from pdmbrl.world.exact import logged_experience
from pdmbrl.world.fitting import NETWORK_STAGES
from pdmbrl.world.released import ReleasedWorld
from pdmbrl.world.stage import fit_world, target_epsilon, warn_if_drowned


@dataclass(frozen=True)
class TrainResult:
    """What `train` released."""

    out: Path
    guarantee: Guarantee
    statement: str


@dataclass(frozen=True)
class _Inputs:
    dataset: Dataset | None
    world: ReleasedWorld | None
    reward: LearnedReward | None

    def digests(self, reuses_model: bool) -> dict[str, str]:
        digests = {"dataset": self.dataset.digest()} if self.dataset else {}
        if self.world and reuses_model:
            digests["world model"] = digest(self.world.content)
        return digests | ({"reward": self.reward.digest()} if self.reward else {})


def train(config: TrainConfig) -> TrainResult:
    """Fit a world model, or reuse one, then learn a policy in it. Raises `UserError` on a user's mistake."""
    check_settings(config)
    compute = choose_compute(config.device, config.precision)
    run = Lifecycle(TRAINING, config.out, config.resume)
    source = _world_at_hand(config, resumes=run.start is not None)
    if config.from_run and source:
        config = inherited(config, source)
    run.check_settings(config)
    inputs = _read_inputs(config, source)
    digests = inputs.digests(config.from_run is not None)
    # A run whose model is out can finish after its data is deleted.
    run.check_inputs(digests, unneeded=["dataset"] if inputs.world else [])
    if inputs.dataset and not inputs.world and not run.start:
        warn_if_drowned(inputs.dataset.records.count, target_epsilon(config), config.privacy.delta)
    identity = _ledger_identity(inputs.dataset, run.start) if config.from_run is None else None
    facts = _sensitive_facts(config, inputs) | {"ledger": identity}

    with run.opened() as folder, deferred_interrupts():
        label = f"{config.method} in {folder.path.resolve()}"
        if released := inputs.world:
            run.remember(folder, config, digests, facts)
            if identity:
                ledger = Ledger(*identity["fingerprints"])
                enter_finished(ledger, folder.run_id, label, released.guarantee, identity["partitions"])
        else:
            assert inputs.dataset and identity
            budget = target_epsilon(config), config.privacy.delta, inputs.dataset.records.unit
            reservation = Entry.reservation(label, *budget, identity["partitions"])
            with charged(Ledger(*identity["fingerprints"]), folder.run_id, reservation) as charge:
                run.remember(folder, config, digests, facts)
                released = fit_world(config, inputs.dataset, folder, charge, compute)
        return _release(config, inputs, released, folder, compute)


def _ledger_identity(dataset: Dataset | None, start: Start | None) -> dict[str, Any] | None:
    """What a ledger knows the data by. The run keeps it, since the data may be gone when it resumes."""
    if dataset is None:
        return start.facts.get("ledger") if start else None
    data = dataset.records.data
    return {"fingerprints": [fingerprint(data)], "partitions": partitions(data)}


def _world_at_hand(config: TrainConfig, resumes: bool) -> ReleasedWorld | None:
    """The finished world model, if the run reuses one or released its own before it stopped."""
    if resumes and config.out and (folder := RunFolder.open(config.out)).has(WORLD_MODEL_FILE):
        return ReleasedWorld.read(folder, config.env)
    return ReleasedWorld.read(RunFolder.open(config.from_run), config.env) if config.from_run else None


def _read_inputs(config: TrainConfig, world: ReleasedWorld | None) -> _Inputs:
    dataset = _dataset(config, world)
    spaces = world.world.spaces if world else dataset.spaces if dataset else None
    assert spaces is not None
    if not (spaces.has_reward or config.reward or config.stage == "model" or config.method == "bc"):
        raise UserError(
            f"{config.from_run or config.dataset} has no rewards to learn a policy from. Add reward=RUN from "
            "`pdmbrl reward`, stop at the world model with stage=model, or clone with method=bc."
        )
    return _Inputs(dataset, world, LearnedReward.read(config.reward, spaces) if config.reward else None)


def _dataset(config: TrainConfig, world: ReleasedWorld | None) -> Dataset | None:
    """The data, where a stage still needs it or a resumed run must check that it is unchanged."""
    if config.from_run and world and config.method == "mopo":
        return mopo_dataset(config.from_run, config.dataset, world.world.env_id)
    deleted = (
        config.dataset is not None
        and Path(config.dataset).is_absolute()
        and not Path(config.dataset).exists()
    )
    if config.from_run or (world and deleted and config.method != "mopo"):
        return None
    return load_dataset(config)


def _sensitive_facts(config: TrainConfig, inputs: _Inputs) -> dict[str, Any]:
    """For `compare`. Only a method that is not private keeps anything about the data."""
    returns = inputs.dataset.records.data.returns() if inputs.dataset and config.method == "mopo" else None
    return {} if returns is None else {"data_mean_return": float(returns.mean())}


def _release(
    config: TrainConfig, inputs: _Inputs, released: ReleasedWorld, folder: RunFolder, compute: Compute
) -> TrainResult:
    world = released.world.to(compute.device)
    world.products = compute.dtype
    guarantee = inputs.reward.joined_with(released) if inputs.reward else released.guarantee
    learns = config.stage == "policy" and config.method != "bc"
    recipe = _policy_recipe(config, world) if learns else None
    settings = released.settings | {
        "seed": config.seed,
        "reuses_model": config.from_run is not None,
        "learned_reward": inputs.reward is not None,
        "policy": asdict(recipe) if recipe else None,
    }
    result = TrainResult(folder.path, guarantee, statement(guarantee))
    if folder.has(POLICY_FILE):
        note(f"The run in {folder.path} is finished already.")
        return result
    if guarantee.reasons != released.guarantee.reasons and (ledger := Ledger.of_run(folder.run_id)):
        ledger.record(folder.run_id, guarantee)  # The reward's segments void what the model's entry says.
    files = {"config.json": settings, WORLD_MODEL_FILE: released.content}
    publish(folder, guarantee.to_json(), result.statement, files)

    policy = _learn_policy(config, inputs, world, recipe, folder, compute) if recipe else None
    if config.method == "bc":
        policy = Policy(world.observations, world.actions, None, world.prior)
    history: History = {}
    for stage in ("policy", *NETWORK_STAGES):
        history |= Journal(folder, stage).history()
    folder.publish_bytes("learning_curve.png", learning_curve_png(history))
    if policy is not None:
        folder.publish_tensors(POLICY_FILE, policy.state_dict(), policy.description())
    return result


def _policy_recipe(config: TrainConfig, world: WorldModel) -> PolicyRecipe:
    random_behaviour, error = world.appraise()
    problem = problem_of(world.spaces, world.horizon)
    return recipes.policy_recipe(
        config, replace(problem, random_behaviour=random_behaviour, model_error=error)
    )


def _learn_policy(
    config: TrainConfig,
    inputs: _Inputs,
    world: WorldModel,
    recipe: PolicyRecipe,
    folder: RunFolder,
    compute: Compute,
) -> Policy:
    if inputs.reward:
        reward = learned_reward(world, inputs.reward.model.to(compute.device), config.seed)
    else:
        reward = model_reward(world)
    logged = None
    if config.method == "mopo" and inputs.dataset:
        logged = logged_experience(world, inputs.dataset.records, reward, recipe.discount)
    return train_policy(world, recipe, reward, compute, config.seed, Journal(folder, "policy"), logged)
