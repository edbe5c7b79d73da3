"""Loading Hugging Face models, for the optional text extra."""

import importlib
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from safetensors import SafetensorError

from pdmbrl.common.errors import UserError

_REMEDY = "Give a Hugging Face name, or a folder with a config, a tokenizer and safetensors weights."
_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_HUB_REVISION = re.compile(r"\w[\w.-]*(/\w[\w.-]*)*")


def text_library(name: str) -> ModuleType:
    """Import one of the text extra's libraries, with the hub's telemetry off."""
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    try:
        library = importlib.import_module(name)
        # The hub reads the variable only once, which is too early if the caller imported it first.
        vars(importlib.import_module("huggingface_hub.constants"))["HF_HUB_DISABLE_TELEMETRY"] = True
    except ImportError as error:
        raise UserError(
            f"Text needs the package `{error.name or name}`. Install it with: pip install 'pdmbrl[text]'"
        ) from error
    return library


def is_local(name: str) -> bool:
    return Path(name).expanduser().is_dir()


def is_on_hub(name: str, revision: str | None) -> bool:
    """Whether these can only mean a model on the hub: `transformers` looks for such a folder first."""
    well_formed = _HUB_NAME.fullmatch(name) and (revision is None or _HUB_REVISION.fullmatch(revision))
    return bool(well_formed) and not os.path.lexists(name)


def public_name(name: str) -> str:
    """What a release calls a model: its name on the hub, or the last part of its path."""
    return Path(name).expanduser().resolve().name if is_local(name) else name


def load_pretrained(
    auto_class: str, name: str, dtype: torch.dtype = torch.float32, revision: str | None = None
) -> tuple[Any, Any]:
    """The model, in evaluation mode, and its tokenizer. Nothing is unpickled, and no remote code runs."""
    transformers = text_library("transformers")
    source = str(Path(name).expanduser()) if is_local(name) else name
    if not is_local(name) and name.startswith(("/", ".", "~")):
        raise UserError(f"There is no model folder {name}. {_REMEDY}")
    common = {"revision": revision, "trust_remote_code": False}
    try:
        with _quiet(transformers.logging):
            model, report = getattr(transformers, auto_class).from_pretrained(
                source, dtype=dtype, use_safetensors=True, output_loading_info=True, **common
            )
            tokenizer = transformers.AutoTokenizer.from_pretrained(source, **common)
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise UserError(f"Cannot load the model {name}: {cause}. {_REMEDY}") from error
    # Missing weights would be left random. A pooler's do not matter, since nothing here uses one.
    if missing := sorted(key for key in report["missing_keys"] if not key.startswith("pooler.")):
        raise UserError(f"The model {name} has no weights for {missing[0]}. Give a model of the kind needed.")
    if len(tokenizer) <= len(tokenizer.all_special_tokens):
        raise UserError(f"The model {name} comes with no tokenizer. {_REMEDY}")
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.eos_token or tokenizer.unk_token
    return model.eval(), tokenizer


@contextmanager
def _quiet(logging: ModuleType) -> Iterator[None]:
    """Hide the report on unused heads, which looks like an error. Missing weights are checked above."""
    level = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(level)
