"""Named tensors, as checkpoints hold them."""

from collections.abc import Mapping

from torch import Tensor

from pdmbrl.common.errors import UserError


def prefixed(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {f"{prefix}.{name}": tensor for name, tensor in tensors.items()}


def section(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The inverse of `prefixed`."""
    start = f"{prefix}."
    return {name.removeprefix(start): tensor for name, tensor in tensors.items() if name.startswith(start)}


def load_into(live: Mapping[str, Tensor], saved: Mapping[str, Tensor]) -> None:
    """Copy in place, so that views of the live tensors stay valid."""
    for name, tensor in live.items():
        if name not in saved or saved[name].shape != tensor.shape:
            raise UserError(
                f"The run's checkpoint holds no `{name}` of shape {list(tensor.shape)}, so it was made with "
                "other networks. Resume it as it began, or start a new run with another `out`."
            )
        tensor.copy_(saved[name])
