"""An ensemble of a user's own `nn.Module`, with a gradient for each unit from `torch.func`.

The module is only ever called on one row, under `vmap`. So whatever it computes, no row's output can depend
on another row, and no unit's gradient on another unit. Each call is made on a new copy of the module, so
nothing that it keeps of a record reaches another pass, or the release.
"""

import copy
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from itertools import chain, groupby
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call, grad, vmap

from pdmbrl.common.errors import blamed_on
from pdmbrl.nets.dense.portable import Layer

ModuleFactory = Callable[[int, int], nn.Module]
"""(inputs, outputs) -> one member, which maps [rows, inputs] to [rows, outputs]."""

_Forward = Callable[[Sequence[Tensor], Sequence[Tensor], Tensor], Tensor]
_PROBE_ROWS = 4


class EnsembleModule(nn.Module):
    """Like `EnsembleMLP`, for the members in `modules`. It always computes in float32, in evaluation mode.

    A layer is the trainable parameters of one submodule. Buffers and frozen parameters go into `constants`.
    """

    weights: Tensor
    constants: Tensor

    def __init__(self, modules: Sequence[nn.Module], inputs: int, outputs: int) -> None:
        super().__init__()
        # In a tuple, so that its own weights, which are never used, stay out of the state.
        self._template = (copied(modules[0]).float().eval(),)
        learned, fixed = zip(*map(_split_tensors, modules), strict=True)
        self._learned = {name: tensor.shape for name, tensor in learned[0].items()}
        self._fixed = {name: tensor.shape for name, tensor in fixed[0].items()}
        self._fixed_types = [
            t.dtype if not t.is_floating_point() else torch.float32 for t in fixed[0].values()
        ]
        self._layer_sizes = [len(list(names)) for _, names in groupby(self._learned, _submodule)]
        self.members = len(modules)
        # The inner sizes only estimate a pass's memory.
        self.sizes = (inputs, *(shape[0] for shape in self._learned.values() if shape), outputs)
        self.register_buffer("weights", _flat(learned))
        self.register_buffer("constants", _flat(fixed))

    def description(self) -> dict[str, Any]:
        """What tells this network from another. `outputs` answers fixed, made-up inputs."""
        inputs = torch.arange(_PROBE_ROWS * self.sizes[0], device=self.weights.device).sin()
        return {
            "members": self.members,
            "parameters": {name: list(shape) for name, shape in self._learned.items()},
            "constants": {name: list(shape) for name, shape in self._fixed.items()},
            "outputs": self(inputs.view(_PROBE_ROWS, -1))[0].flatten().nan_to_num().tolist(),
        }

    def architecture(self) -> list[Any]:
        """Its kinds of submodule and the shapes of its tensors, which do not change in training."""
        kinds = [type(part).__name__ for part in self._template[0].modules()]
        return [kinds, [(name, list(shape)) for name, shape in (self._learned | self._fixed).items()]]

    def layers(self, flat: Tensor) -> list[Layer]:
        """Views of `flat`, laid out as the weights: for each parameter of each layer, [members, size, 1]."""
        parts = iter(self._parts(flat, self._learned))
        return [tuple(next(parts) for _ in range(size)) for size in self._layer_sizes]

    def stacked(self, versions: Tensor) -> "EnsembleModule":
        """One ensemble of all members in `versions` [count, weights] of this one's weights."""
        by_version = [self._parts(version, self._learned) for version in versions]
        constants = self._parts(self.constants, self._fixed)
        return self._with_parts(
            [torch.cat(parts) for parts in zip(*by_version, strict=True)],
            [part.repeat(len(versions), 1, 1) for part in constants],
        )

    def subset(self, members: Tensor) -> "EnsembleModule":
        """An ensemble of the `members` [count] of this one."""
        return self._with_parts(
            [part[members] for part in self._parts(self.weights, self._learned)],
            [part[members] for part in self._parts(self.constants, self._fixed)],
        )

    def _with_parts(self, learned: Sequence[Tensor], fixed: Sequence[Tensor]) -> "EnsembleModule":
        other = copy.deepcopy(self)
        other.members = len(learned[0])
        other.weights, other.constants = (
            torch.cat([self.weights.new_empty(0), *(part.flatten() for part in parts)])
            for parts in (learned, fixed)
        )
        return other

    def forward(self, inputs: Tensor, dtype: torch.dtype | None = None) -> Tensor:
        """[rows, in] or [members, rows, in] -> [members, rows, out]"""
        return self.run(self.layers(self.weights), inputs, torch.float32).outputs

    def run(self, layers: Sequence[Layer], inputs: Tensor, dtype: torch.dtype) -> "ModulePass":
        """A forward pass through `layers`, which may hold several copies of the ensemble in turn."""
        copies = len(layers[0][0]) // self.members
        constants = [part.repeat(copies, 1, 1) for part in self._parts(self.constants, self._fixed)]
        return ModulePass(self._member, layers, constants, inputs)

    def signals(self, inputs: Tensor, gradient: Tensor) -> list[tuple[Tensor, Tensor]]:
        raise ValueError("only a dense network has the Kronecker factors that natural steps need")

    def _member(self, learned: Sequence[Tensor], fixed: Sequence[Tensor], rows: Tensor) -> Tensor:
        """One member's outputs [rows, out], from its parts [size, 1]."""
        typed = (part.to(dtype) for part, dtype in zip(fixed, self._fixed_types, strict=True))
        shapes = self._learned | self._fixed
        tensors = {
            name: part.view(shapes[name]) for name, part in zip(shapes, (*learned, *typed), strict=True)
        }
        module = copied(self._template[0], share_weights=True)
        outputs: Tensor = vmap(lambda row: functional_call(module, tensors, row[None]).flatten())(rows)
        return outputs

    def _parts(self, flat: Tensor, shapes: dict[str, torch.Size]) -> list[Tensor]:
        parts = flat.split_with_sizes([self.members * shape.numel() for shape in shapes.values()])
        return [part.view(self.members, -1, 1) for part in parts]


class ModulePass:
    """As `PortablePass`, for the gradients by the weights."""

    def __init__(
        self, member: _Forward, layers: Sequence[Layer], constants: Sequence[Tensor], inputs: Tensor
    ) -> None:
        self._member, self._layers, self._constants = member, layers, constants
        self._parts = [part for layer in layers for part in layer]
        self._inputs = inputs.float().expand(len(self._parts[0]), -1, -1)
        with _blamed_on_module():
            # A copy, since losses write over the outputs, which might be a view of the weights.
            self.outputs: Tensor = vmap(member)(self._parts, constants, self._inputs).clone()

    def group_gradients(
        self, gradient: Tensor, groups: int, roots: Sequence[Layer] | None = None
    ) -> list[Layer]:
        """For each of `groups` equal runs of rows, and each parameter: [members, groups, size, 1]."""

        def surrogate(parts: list[Tensor], constants: list[Tensor], rows: Tensor, above: Tensor) -> Tensor:
            return (self._member(parts, constants, rows) * above).sum()

        inputs, gradient = (values.unflatten(1, (groups, -1)) for values in (self._inputs, gradient))
        by_member = vmap(vmap(grad(surrogate), (None, None, 0, 0)))
        with _blamed_on_module():
            found = iter(by_member(self._parts, list(self._constants), inputs, gradient))
        # The gradient of an unused parameter is one zero, expanded.
        return [tuple(next(found).contiguous() for _ in layer) for layer in self._layers]

    def weight_gradient(self, gradient: Tensor, out: Sequence[Layer]) -> None:
        """Write the sum over rows into `out`, shaped as the layers."""
        for part, total in zip(chain(*out), chain(*self.group_gradients(gradient, 1)), strict=True):
            part.copy_(total[:, 0])

    def ascend(self, gradient: Tensor) -> None:
        """Add the sum over rows to the layers themselves."""
        for part, total in zip(self._parts, chain(*self.group_gradients(gradient, 1)), strict=True):
            part.add_(total[:, 0])


def copied(module: nn.Module, share_weights: bool = False) -> nn.Module:
    """A deep copy, also of a module that holds a computed weight, as `nn.utils.weight_norm` leaves one."""
    held = (value for part in module.modules() for value in vars(part).values())
    memo = {id(value): value.detach() for value in held if isinstance(value, Tensor) and not value.is_leaf}
    if share_weights:
        memo |= {id(tensor): tensor for tensor in chain(module.parameters(), module.buffers())}
    return copy.deepcopy(module, memo)


def _blamed_on_module() -> AbstractContextManager[None]:
    return blamed_on(
        "The dynamics module, under torch.func.vmap,",
        "It must not branch on its inputs' values, call .item(), draw random numbers or leave PyTorch. It "
        "must take inputs of any size, so clamp an index that it computes. Of the recurrent layers, use a "
        "cell, and pass it a hidden state that is made from the row.",
    )


def _split_tensors(module: nn.Module) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """The parameters that are learned, and the tensors that stay as they are."""
    tensors: dict[str, Tensor] = dict(module.named_parameters()) | dict(module.named_buffers())
    tensors = {name: tensor for name, tensor in tensors.items() if tensor.numel()}
    learned = {name: tensor for name, tensor in tensors.items() if tensor.requires_grad}
    return learned, {name: tensor for name, tensor in tensors.items() if name not in learned}


def _submodule(name: str) -> str:
    return name.rpartition(".")[0]


def _flat(members: Sequence[dict[str, Tensor]]) -> Tensor:
    parts = (member[name].detach().float().cpu().flatten() for name in members[0] for member in members)
    return torch.cat([torch.empty(0), *parts])
