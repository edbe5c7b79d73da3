"""How Hydra reads a user's YAML files here: within limits, since it expands whatever it is given."""

import io
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import yaml
from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.object_type import ObjectType
from hydra.core.plugins import Plugins
from hydra.plugins.config_source import ConfigResult, ConfigSource
from hydra.plugins.search_path_plugin import SearchPathPlugin
from omegaconf import DictConfig, OmegaConf

from pdmbrl.cli.references import check_references
from pdmbrl.cli.settings import flatten
from pdmbrl.cli.values import refuse_deep_brackets
from pdmbrl.common.errors import UserError
from pdmbrl.config.limits import MAX_CONFIG_BYTES, MAX_CONFIG_FILES, MAX_CONFIG_VALUES, MAX_YAML_NESTING

# A long text counts as several values, so that aliases cannot multiply it either.
_CHARACTERS_A_VALUE = 64


def limit_hydra() -> None:
    """Have Hydra read files through `LimitedSource`, with no resolver for variables or further YAML."""
    for plugin in (LimitedSource, LimitedSearchPath):
        Plugins.instance().register(plugin)
    for resolver in ("oc.env", "oc.decode", "oc.create"):
        OmegaConf.clear_resolver(resolver)


class LimitedSearchPath(SearchPathPlugin):
    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        for entry in search_path.get_path():
            if entry.provider == "main":
                entry.path = f"{LimitedSource.scheme()}://{entry.path}"


class LimitedSource(ConfigSource):
    """The YAML files in a folder. Hydra copies it for each config, so each has counts of its own."""

    _files = _values = 0

    @staticmethod
    def scheme() -> str:
        return "limited"

    def available(self) -> bool:
        return self.is_group("")

    def is_group(self, config_path: str) -> bool:
        return Path(self.path, config_path).is_dir()

    def is_config(self, config_path: str) -> bool:
        return Path(self.path, self._normalize_file_name(config_path)).is_file()

    def list(self, config_path: str, results_filter: ObjectType | None) -> list[str]:
        """For the choices that a message names."""
        return sorted(path.stem for path in Path(self.path, config_path).glob("*.yaml"))

    def load_config(self, config_path: str) -> ConfigResult:
        path = Path(self.path, self._normalize_file_name(config_path))
        text = _read_text(path)
        try:
            values = _count_values(path, text)
            content = OmegaConf.load(io.StringIO(text))
        except yaml.MarkedYAMLError as error:
            line = f", in line {error.problem_mark.line + 1}" if error.problem_mark else ""
            remedy = "Indent with spaces, not tabs." if r"'\t'" in str(error.problem) else "Correct the YAML."
            raise UserError(f"Cannot compose {path}: {error.problem}{line}. {remedy}") from error
        if not isinstance(content, DictConfig):
            raise UserError(f"{path} holds a list. Write one `key: value` a line, with no dash before it.")
        check_references(flatten(cast(dict[str, Any], OmegaConf.to_container(content))))
        if OmegaConf.select(content, "hydra.searchpath"):  # Hydra would import those, or read them unlimited.
            raise UserError(f"{path} sets `hydra.searchpath`. Leave it out, and give paths in `defaults`.")
        header = _Header(self._get_header_dict(text[:512]), lambda: self._include(path, values))
        return ConfigResult(self.provider, self.full_path(), content, header)

    def _include(self, path: Path, values: int) -> None:
        self._files, self._values = self._files + 1, self._values + values
        if self._files > MAX_CONFIG_FILES or self._values > MAX_CONFIG_VALUES:
            raise UserError(
                f"With {path}, the `defaults` lists pass the limit of {MAX_CONFIG_FILES} files or "
                f"{MAX_CONFIG_VALUES:,} values. See that no file includes itself, and include fewer."
            )


class _Header(dict[str, str | None]):
    """Hydra loads a file once, but reads its header each time that a `defaults` list includes it."""

    def __init__(self, entries: dict[str, str | None], on_include: Callable[[], None]) -> None:
        super().__init__(entries)
        self._on_include = on_include

    def __getitem__(self, key: str) -> str | None:
        self._on_include()
        return super().__getitem__(key)


def _read_text(path: Path) -> str:
    if path.stat().st_size > MAX_CONFIG_BYTES:
        raise UserError(
            f"{path} is too large for a file of settings: the limit is {MAX_CONFIG_BYTES:,} bytes. "
            "Check that it is the right file."
        )
    content = path.read_bytes()
    try:
        return content.decode(yaml.reader.Reader(content).encoding).removeprefix("\ufeff")
    except yaml.YAMLError as error:
        raise UserError(f"{path} is not text in an encoding that YAML allows. Save it as UTF-8.") from error


def _count_values(path: Path, text: str) -> int:
    """The keys and values that `text` holds once its aliases are written out, found without doing so."""
    total = 0
    anchors: dict[str | None, tuple[int, int]] = {}  # The values and levels that each stands for.
    parents: list[tuple[str | None, int]] = []  # Each open list or mapping's anchor, and the total before it.
    levels = [0]  # The most levels found so far beneath the top, and beneath each parent.
    for event in yaml.parse(text, yaml.SafeLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            parents.append((event.anchor, total))
            levels.append(0)
            total += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            (anchor, before), depth = parents.pop(), levels.pop() + 1
            anchors[anchor], levels[-1] = (total - before, depth), max(levels[-1], depth)
        elif isinstance(event, yaml.ScalarEvent):
            if "${" in event.value:
                refuse_deep_brackets(f"A reference in {path}", event.value)
            anchors[event.anchor] = (1 + len(event.value) // _CHARACTERS_A_VALUE, 0)
            total += anchors[event.anchor][0]
        elif isinstance(event, yaml.AliasEvent):
            if any(anchor == event.anchor for anchor, _ in parents):
                raise UserError(f"In {path}, the anchor &{event.anchor} holds itself. Write its value out.")
            values, depth = anchors.get(event.anchor, (0, 0))
            total, levels[-1] = total + values, max(levels[-1], depth)
        if len(parents) + levels[-1] > MAX_YAML_NESTING:
            raise UserError(f"{path} is nested past the limit of {MAX_YAML_NESTING} levels. Flatten it.")
        if total > MAX_CONFIG_VALUES:
            raise UserError(
                f"{path} is too large: with its aliases written out, it passes the limit of "
                f"{MAX_CONFIG_VALUES:,} values. Give fewer."
            )
    return total
