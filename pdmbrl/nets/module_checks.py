"""Whether a user's `nn.Module` can be trained privately. Every check runs on made-up inputs."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from pdmbrl.common.console import warn
from pdmbrl.common.errors import UserError, blamed_on
from pdmbrl.nets.modules import EnsembleModule, ModuleFactory

_ROWS = 8
_EXAMPLE = (
    "dynamics=lambda inputs, outputs: nn.Sequential(nn.Linear(inputs, 64), nn.SiLU(), nn.Linear(64, outputs))"
)


def build_ensemble(
    factory: ModuleFactory, members: int, inputs: int, outputs: int, seed: int
) -> EnsembleModule:
    """`members` modules from `factory`, with first weights that follow `seed`."""
    if isinstance(factory, nn.Module) or not callable(factory):
        raise UserError(
            f"dynamics must be a function that makes a new nn.Module for each member, not this "
            f"{type(factory).__name__}. Write, for example: {_EXAMPLE}"
        )
    with torch.random.fork_rng(devices=[]), blamed_on(f"dynamics({inputs}, {outputs})"):
        torch.default_generator.manual_seed(seed)
        modules = [factory(inputs, outputs) for _ in range(members)]
        for module in modules:
            if not isinstance(module, nn.Module):
                raise UserError(f"dynamics must return an nn.Module, not {type(module).__name__}: {_EXAMPLE}")
        if not any(parameter.requires_grad for parameter in modules[0].parameters()):
            raise UserError("The dynamics module has no parameters to learn. Give it some, such as a Linear.")
        if any(_shapes(module) != _shapes(modules[0]) for module in modules):
            raise UserError("dynamics made modules of different shapes. Make every member alike.")
        return EnsembleModule(modules, inputs, outputs)


def check_factory(factory: ModuleFactory, inputs: int, outputs: int) -> EnsembleModule:
    """Refuse, with the cause, what cannot be trained. Gives an ensemble of two, for a caller to measure."""
    ensemble = build_ensemble(factory, 2, inputs, outputs, 0)
    rows = torch.randn(_ROWS, inputs, generator=torch.Generator().manual_seed(0))
    with torch.random.fork_rng(devices=[]):
        with blamed_on(f"The dynamics module, given rows of shape [{_ROWS}, {inputs}],"):
            _check_module(copy.deepcopy(factory(inputs, outputs)).float().cpu(), rows, outputs)
        with blamed_on(
            "The dynamics module, under torch.func.vmap,",
            "It must not branch on its inputs' values, call .item(), draw random numbers or leave PyTorch.",
        ):
            forward = ensemble.run(ensemble.layers(ensemble.weights), rows, torch.float32)
            gradients = forward.group_gradients(torch.ones_like(forward.outputs), 2)
    parts = torch.cat([part.flatten() for layer in gradients for part in layer])
    if not (parts.isfinite().all() and parts.any()):
        raise UserError(
            "The dynamics module's gradient is zero or not finite, so it could not learn. Check it."
        )
    return ensemble


@torch.no_grad()
def _check_module(module: nn.Module, rows: Tensor, outputs: int) -> None:
    def answer(inputs: Tensor, training: bool) -> Any:
        torch.default_generator.manual_seed(0)  # So that dropout drops alike in every call.
        return module.train(training)(inputs.clone())

    before = _kept_values(module)
    answers = {training: answer(rows, training) for training in (False, True)}
    found = answers[False]
    if not isinstance(found, Tensor) or found.shape != (_ROWS, outputs) or found.dtype != torch.float32:
        what = f"{found.dtype} {list(found.shape)}" if isinstance(found, Tensor) else type(found).__name__
        raise UserError(
            f"The dynamics module must map {list(rows.shape)} to one float32 tensor of shape "
            f"[{_ROWS}, {outputs}], but gives {what}. Make its last layer `outputs` wide."
        )
    if not found.isfinite().all():
        raise UserError("The dynamics module gives values that are not finite. Check its first weights.")
    if changed := [name for name, value in _kept_values(module).items() if before.get(name) != value]:
        raise UserError(
            f"The dynamics module keeps statistics of its inputs (in `{changed[0]}`), which no noise would "
            "cover. Remove that layer: LayerNorm can stand in for BatchNorm."
        )
    for training, whole in answers.items():
        # Each half in turn, since a layer may look only backward or only forward.
        for kept in torch.arange(_ROWS) < _ROWS // 2, torch.arange(_ROWS) >= _ROWS // 2:
            beside_others = answer(torch.where(kept[:, None], rows, 3 * rows + 1), training)
            if not torch.allclose(beside_others[kept], whole[kept], rtol=1e-5, atol=1e-6):
                raise UserError(
                    "The dynamics module mixes rows: one row's output depends on the others in its batch, as "
                    "with BatchNorm or attention over the batch. Make it treat each row alone."
                )
    if not torch.allclose(answers[False], answers[True], rtol=1e-5, atol=1e-6):
        warn("The dynamics module is trained in evaluation mode, so dropout and the like are off.")


def _kept_values(module: nn.Module) -> dict[str, Any]:
    """Whatever the module holds that a call could change, in a form that can be compared."""
    held: dict[str, Any] = dict(module.state_dict()) | dict(module.named_buffers())
    for prefix, part in module.named_modules():
        held |= {
            f"{prefix}.{name}".lstrip("."): value
            for name, value in vars(part).items()
            if name != "training" and isinstance(value, Tensor | int | float | list | None)
        }
    return {name: _comparable(value) for name, value in held.items()}


def _comparable(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.detach().double().numpy().tobytes()
    return len(value) if isinstance(value, list) else repr(value)


def _shapes(module: nn.Module) -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in module.state_dict().items()}
