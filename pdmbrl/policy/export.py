"""A released policy as one file that runs without pdmbrl."""

import importlib.util
import io
import json
import logging
import os
import warnings
import zipfile
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

from pdmbrl.common.compute import exact_float32
from pdmbrl.common.console import warn
from pdmbrl.common.destinations import PRIVACY_FILE, refuse_inside_release
from pdmbrl.common.errors import UserError
from pdmbrl.config.export import ExportConfig
from pdmbrl.loading.releases import load_policy, read_guarantee
from pdmbrl.models.policy import Policy
from pdmbrl.policy.own_values import in_own_values
from pdmbrl.runs.files import refuse_links, write_atomically
from pdmbrl.runs.folder import RunFolder
from pdmbrl.tasks.schema import Schema

_SUFFIXES = {"onnx": (".onnx",), "torch": (".pt2", ".pt")}
# The later one is the first that can match text against a pattern.
_OPSET, _OPSET_FOR_TEXT = 18, 20


@dataclass(frozen=True)
class ExportResult:
    """The file that `export_policy` wrote, and the sizes that it takes and gives."""

    out: Path
    statement: Path
    private: bool
    observation_dim: int
    action_dim: int
    schema: Path | None = None
    """The JSON file that names each input and output, with its kind and its values."""
    by_name: bool = False
    """Whether each column is an input or an output of its own, so that names can be text."""


@exact_float32()
def export_policy(config: ExportConfig) -> ExportResult:
    """Write the policy, with its scalers and action bounds inside, and its statement and schema beside it."""
    ExportConfig.require(config)
    folder = RunFolder.open(config.run)
    policy = load_policy(config.run)
    out = _destination(config, folder)
    prefix = "" if out.stem == "policy" else f"{out.stem}."
    beside = {
        out.with_name(prefix + name): folder.read_bytes(name) for name in ("statement.txt", PRIVACY_FILE)
    }
    schema = policy.schema
    columns = {"inputs": schema.state_names, "outputs": [column.name for column in schema.actions]}
    described = json.dumps(
        columns | {"allowed": policy.allowed_text} | schema.model_dump(mode="json"), indent=1
    )
    beside[out.with_name(f"{prefix}schema.json")] = f"{described}\n".encode()
    for path in (out, *beside):
        if os.path.lexists(path) and not _holds(path, beside.get(path)):
            raise UserError(f"{path} exists, and nothing is overwritten. Remove it, or choose another `out`.")
    private = read_guarantee(folder).private
    if not private:
        warn("This run is not private, and neither is its exported policy.")
    writer = {".onnx": _onnx, ".pt2": _exported_program, ".pt": _torchscript}[out.suffix]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The exporters warn of their own internals.
        exported = writer(policy, torch.zeros(2, schema.state_dim))
    for path, content in (beside | {out: exported}).items():
        write_atomically(path, content)
    statement, *_, schema_file = beside
    by_name = out.suffix == ".onnx" and _has_names(schema)
    return ExportResult(out, statement, private, schema.state_dim, len(schema.actions), schema_file, by_name)


def _has_names(schema: Schema) -> bool:
    return any(column.has_names for column in (*schema.observations, *schema.actions))


def _holds(path: Path, content: bytes | None) -> bool:
    if content is None or path.is_symlink() or not path.is_file():
        return False
    return path.stat().st_size == len(content) and path.read_bytes() == content


def _destination(config: ExportConfig, folder: RunFolder) -> Path:
    default = Path("export") if folder.path == folder.release else folder.path / "export"
    if config.out is None:
        refuse_links(default.parent, default)  # It may have come with a stranger's run.
    out = default if config.out is None else Path(config.out).expanduser()
    refuse_inside_release(out)
    for format_name, suffixes in _SUFFIXES.items():
        if out.suffix in suffixes and format_name != config.format:
            raise UserError(
                f"{out} is no name for format={config.format}. Add format={format_name}, or rename it."
            )
    suffixes = _SUFFIXES[config.format]
    return out if out.suffix in suffixes and not out.is_dir() else out / f"policy{suffixes[0]}"


def _program(policy: nn.Module, example: Tensor) -> torch.export.ExportedProgram:
    program = torch.export.export(policy, (example,), dynamic_shapes=({0: torch.export.Dim("batch")},))
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # It holds this machine's paths.
    return program


def _onnx(policy: Policy, example: Tensor) -> bytes:
    if importlib.util.find_spec("onnxscript") is None:
        raise UserError(
            "format=onnx needs ONNX's packages: `pip install onnx onnxscript`. Or use format=torch."
        )
    from onnxscript import optimizer

    for name in ("torch.onnx", "onnxscript"):
        logging.getLogger(name).setLevel(logging.ERROR)
    by_name = _has_names(policy.schema)
    exported = torch.onnx.export(
        _program(policy if by_name else in_own_values(policy), example),
        input_names=["observations"],
        output_names=["actions"],
        dynamic_shapes=({0: "batch"},),
        opset_version=_OPSET_FOR_TEXT if by_name else _OPSET,
        optimize=False,
        verbose=False,
    )
    assert exported is not None
    # The whole optimiser would take nearly 1 for 1 and nearly 0 for 0, and `allowed` must hold exactly.
    optimizer.fold_constants(exported.model)
    optimizer.remove_unused_nodes(exported.model)
    model = exported.model_proto
    graph = model.graph
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer):
        part.ClearField("metadata_props")  # Source paths again.
    if by_name:
        from pdmbrl.policy.named_onnx import with_named_columns

        model = with_named_columns(model, policy.schema)
    model.metadata_props.add(key="schema", value=policy.schema.model_dump_json())
    return bytes(model.SerializeToString())


def _exported_program(policy: Policy, example: Tensor) -> bytes:
    program = _program(in_own_values(policy), example)
    program.example_inputs = None  # They would be stored as a pickle.
    buffer = io.BytesIO()
    torch.export.save(program, buffer)
    return buffer.getvalue()


def _torchscript(policy: Policy, example: Tensor) -> bytes:
    traced, stripped = io.BytesIO(), io.BytesIO()
    torch.jit.save(torch.jit.trace(in_own_values(policy), example), traced)
    with zipfile.ZipFile(traced) as source, zipfile.ZipFile(stripped, "w") as target:
        for entry in source.infolist():
            if not entry.filename.endswith(".debug_pkl"):  # Source paths again.
                target.writestr(zipfile.ZipInfo(entry.filename), source.read(entry))
    return stripped.getvalue()
