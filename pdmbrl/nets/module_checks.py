"""Whether a user's `nn.Module` can be trained privately. Every check runs on made-up inputs."""

from typing import Any

import torch
from torch import Tensor, nn

from pdmbrl.common.console import warn
from pdmbrl.common.errors import UserError, blamed_on
from pdmbrl.nets.modules import EnsembleModule, ModuleFactory, copied

_ROWS = 8
# Standardised and whitened inputs stay under the last of these.
_INPUT_SIZES = (3.0, 30.0, 1000.0)
_EXAMPLE = (
    "dynamics=lambda inputs, outputs: nn.Sequential(nn.Linear(inputs, 64), nn.SiLU(), nn.Linear(64, outputs))"
)


def build_ensemble(
    factory: ModuleFactory, members: int, inputs: int, outputs: int, seed: int
) -> EnsembleModule:
    """`members` modules from `factory`, with first weights that follow `seed`."""
    return _build(factory, members, inputs, outputs, seed)[0]


def _build(
    factory: ModuleFactory, members: int, inputs: int, outputs: int, seed: int
) -> tuple[EnsembleModule, list[nn.Module]]:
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
        return EnsembleModule(modules, inputs, outputs), modules


def check_factory(factory: ModuleFactory, inputs: int, outputs: int) -> EnsembleModule:
    """Refuse, with the cause, what cannot be trained. Gives an ensemble of two, for a caller to measure."""
    ensemble, modules = _build(factory, 2, inputs, outputs, 0)
    rows = torch.randn(_ROWS, inputs, generator=torch.Generator().manual_seed(0))
    with torch.random.fork_rng(devices=[]):
        with blamed_on(f"The dynamics module, given rows of shape [{_ROWS}, {inputs}],"):
            _check_module(copied(factory(inputs, outputs)).float().cpu(), rows, outputs)
            expected = torch.stack([copied(module).float().cpu().eval()(rows.clone()) for module in modules])
        found = ensemble(rows)
        if found.shape != expected.shape or not torch.allclose(found, expected, rtol=1e-3, atol=1e-4):
            raise UserError(
                "The dynamics module does not follow from its parameters and buffers, which are all that a "
                "release holds, or answers a lone row differently. Keep layers in an nn.ModuleList and not a "
                "list, fixed tensors in register_buffer, and call layers from methods and not from lambdas."
            )
        gradient = _gradient(ensemble, rows)
        # Whether a run fails must not depend on a record, so an error on outliers has to show now.
        for size in _INPUT_SIZES:
            _gradient(ensemble, size * torch.cat([rows, -rows]))
    if not (gradient.isfinite().all() and gradient.any()):
        raise UserError(
            "The dynamics module's gradient is zero or not finite, so it could not learn. Check it."
        )
    return ensemble


def _gradient(ensemble: EnsembleModule, rows: Tensor) -> Tensor:
    forward = ensemble.run(ensemble.layers(ensemble.weights), rows, torch.float32)
    gradients = forward.group_gradients(torch.ones_like(forward.outputs), 2)
    return torch.cat([part.flatten() for layer in gradients for part in layer])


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
