"""Looking at pdmbrl as its users do. `make_v1.py` records with these functions, and the tests look again."""

import hashlib
import inspect
import io
import json
import math
import pkgutil
import re
import shutil
from collections.abc import Iterator
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.numpy import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import pdmbrl
from pdmbrl.cli.main import main
from pdmbrl.runs.folder import RunFolder

STORED = Path(__file__).with_name("v1")
RECORDED = Path(__file__).with_name("recorded")
# Other kernels and instruction sets move a weight by under 4e-6. A tenth more of any learning rate moves one
# of private_sac or private_ppo by over 3e-4.
TENSOR_TOLERANCE = 5e-5


def recorded(name: str) -> Any:
    return read_json(RECORDED / f"{name}.json")


def read_json(path: str | Path) -> Any:
    return json.loads(Path(path).read_text(encoding="utf-8"))


def copy_stored(destination: Path, stored: Path = STORED) -> Path:
    """With what git does not keep: empty folders, and the mode of sensitive/."""
    shutil.copytree(stored, destination)
    for sensitive in list(destination.rglob("sensitive")):
        sensitive.chmod(0o700)
        for name in ("release", "tensorboard"):
            sensitive.with_name(name).mkdir(exist_ok=True)
    return destination


def file_digests(folder: Path) -> dict[str, str]:
    return {
        path.relative_to(folder).as_posix(): hashlib.sha256(path.read_bytes()).hexdigest()[:16]
        for path in sorted(folder.rglob("*"))
        if path.is_file()
    }


def attempt(*arguments: str) -> tuple[int, str, str]:
    """The exit status, stdout and stderr of a command line."""
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        status = main(list(arguments))
    return status, out.getvalue(), err.getvalue()


def command(*arguments: str) -> Any:
    """The JSON of a command line that must succeed."""
    status, out, err = attempt(*arguments, "json=true")
    assert status == 0, err
    return json.loads(out)


def listed_keys(name: str) -> dict[str, str | None]:
    """The keys in a command's help with their defaults, or None for a required one."""
    status, out, err = attempt(name, "--help")
    assert status == 0, err
    entries = re.finditer(r"^  ([a-z][\w.]*)(?:=(\S*)| \(required\))", out, re.MULTILINE)
    return {entry[1]: entry[2] for entry in entries}


def field_names(value: Any, prefix: str = "") -> set[str]:
    """Such as `rows[].method: text`. A null has no kind, since its field may hold a value in other calls."""
    if isinstance(value, dict):
        named = {f"{prefix}.{key}".lstrip("."): item for key, item in value.items()}
        return set(named).union(*(field_names(item, name) for name, item in named.items()))
    if isinstance(value, list):
        return {f"{prefix}: list"}.union(*(field_names(item, f"{prefix}[]") for item in value))
    kinds = {bool: "flag", int: "number", float: "number", str: "text"}
    return set() if value is None else {f"{prefix}: {kinds[type(value)]}"}


def outputs(*arguments: str) -> dict[str, list[str]]:
    """The fields that a command prints, and the files that it publishes in new/ with their fields."""
    found = {"stdout": sorted(field_names(command(*arguments)))}
    for path in sorted([*Path("new").glob("*.*"), *Path("new").glob("release/*")]):
        fields: set[str] = set()
        if path.suffix == ".json":
            fields = field_names(read_json(path))
        elif path.suffix in (".jsonl", ".csv"):
            first = path.read_text(encoding="utf-8").splitlines()[0]
            fields = field_names(json.loads(first)) if path.suffix == ".jsonl" else set(first.split(","))
        found[path.as_posix()] = sorted(fields)
    return found


def parameters(path: str) -> dict[str, dict[str, Any]]:
    """Each parameter's position, unless it is keyword-only, and its default if that is a plain value."""
    found: dict[str, dict[str, Any]] = {}
    for position, parameter in enumerate(inspect.signature(pkgutil.resolve_name(path)).parameters.values()):
        facts = found[parameter.name] = {}
        if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
            facts["position"] = position
        if parameter.default is not parameter.empty:
            facts["optional"] = True
        if isinstance(parameter.default, str | int | float | None):
            facts["default"] = parameter.default
    return found


def probes(width: int) -> np.ndarray:
    return np.linspace(-1, 1, 3 * width, dtype=np.float32).reshape(3, width)


def actions(run: str | Path, width: int) -> list[list[float]]:
    return pdmbrl.load_policy(run).predict(probes(width))[0].tolist()


def model_steps(run: str | Path) -> list[list[float]]:
    """A start state, and two steps with their rewards and ends."""
    env = pdmbrl.WorldModelEnv(run)
    rows = [env.reset(seed=0)[0].tolist()]
    for _ in range(2):
        observation, reward, terminated, truncated, _ = env.step(env.action_space.high / 2)
        rows.append([*observation.tolist(), reward, float(terminated), float(truncated)])
    return rows


def scores(run: str | Path, width: int) -> list[float]:
    return pdmbrl.load_reward_model(run).score(torch.from_numpy(probes(width))).tolist()


def text_scores(run: str | Path) -> list[float]:
    reward = pdmbrl.load_text_reward(run, "language_model", "cpu", "float32")
    return reward(["the film was"] * 3, ["good good", "bad plot", "slow"])


def dataset_content(path: str) -> dict[str, Any]:
    data = pdmbrl.load_trajectories(path)
    arrays = ("observations", "actions", "rewards", "next_observations", "has_next", "terminated", "offsets")
    digests = {name: hashlib.sha256(getattr(data, name).tobytes()).hexdigest()[:16] for name in arrays}
    bounds = data.action_bounds and [bound.tolist() for bound in data.action_bounds]
    return digests | {"env_id": data.env_id, "action_bounds": bounds}


def logged_values(run: str | Path) -> set[tuple[str, int, float]]:
    values = set()
    for folder in {path.parent for path in Path(run, "tensorboard").rglob("*tfevents*")}:
        log = EventAccumulator(str(folder)).Reload()
        values |= {(tag, e.step, e.value) for tag in log.Tags()["scalars"] for e in log.Scalars(tag)}
    return values


def noised_values(run: str | Path) -> set[tuple[str, int, float]]:
    """Those that cost epsilon. A policy is free, and may be learned again."""
    return {value for value in logged_values(run) if not value[0].startswith("policy/")}


def paid_events(run: str | Path) -> list[dict[str, Any]]:
    """Of a training run, by its checkpoint."""
    return RunFolder.open(run).load_checkpoint("plan")[1]["events"]


def released_tensors(run: str | Path) -> dict[str, np.ndarray]:
    files = sorted(Path(run, "release").glob("*.safetensors"))
    return {f"{file.stem}/{name}": tensor for file in files for name, tensor in load_file(file).items()}


def tensor_differences(run: str | Path, other_run: str | Path) -> list[str]:
    """Beyond rounding."""
    found, other = released_tensors(run), released_tensors(other_run)
    assert other
    problems = [f"{name} is in one release only" for name in sorted(found.keys() ^ other.keys())]
    for name in sorted(found.keys() & other.keys()):
        new, old = found[name], other[name]
        if (new.shape, new.dtype) != (old.shape, old.dtype):
            problems.append(f"{name} is {new.dtype}{new.shape}, and was {old.dtype}{old.shape}")
        elif not np.allclose(new, old, rtol=TENSOR_TOLERANCE, atol=TENSOR_TOLERANCE):
            problems.append(f"{name} is off by {np.abs(new - old).max():.2g}")
    return problems


def departures(found: Any, expected: Any, tolerance: float = 1e-6, place: str = "") -> list[str]:
    """Where `found` lacks or changes something in `expected`. A new field is no departure."""
    return list(_departures(found, expected, tolerance, place))


def _departures(found: Any, expected: Any, tolerance: float, place: str) -> Iterator[str]:
    if isinstance(expected, dict) and isinstance(found, dict):
        for key, value in expected.items():
            if key in found:
                yield from _departures(found[key], value, tolerance, f"{place}.{key}")
            else:
                yield f"{place}.{key} is gone"
    elif isinstance(expected, list) and isinstance(found, list | tuple) and len(found) == len(expected):
        for index, pair in enumerate(zip(found, expected, strict=True)):
            yield from _departures(*pair, tolerance, f"{place}[{index}]")
    elif isinstance(expected, float) and isinstance(found, int | float):
        # A delta is smaller than any useful absolute tolerance.
        floor = 0 if place.endswith("delta") else tolerance / 10
        if not math.isclose(found, expected, rel_tol=tolerance, abs_tol=floor):
            yield f"{place} is {found}, and was {expected}"
    elif found != expected:
        yield f"{place} is {found!r}, and was {expected!r}"
