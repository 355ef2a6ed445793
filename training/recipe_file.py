"""Reads a recipe from TOML, and applies the changes that a user asks for."""

from __future__ import annotations

import copy
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from allspark_agents.errors import UsageError
from allspark_agents.files import parse_toml, read_toml, user_path
from allspark_agents.training.data import DOMAIN
from allspark_agents.training.recipe import Recipe

RECIPES = Path(__file__).with_name("recipes")
_MAX_BYTES = 2**20
_MOST_FILES = 16

Source: TypeAlias = str | os.PathLike[str]
DataLike: TypeAlias = Source | Sequence[Source] | Mapping[str, Source | Sequence[Source]]
Overrides: TypeAlias = str | Sequence[str] | Mapping[str, Any]
_Table: TypeAlias = dict[str, Any]


def load_recipe(
    recipe: Source | Recipe,
    *,
    data: DataLike | None = None,
    reward: str | None = None,
    steps: int | None = None,
    overrides: Overrides = (),
) -> Recipe:
    """A built-in recipe by name, or a TOML file.

    `data` replaces its problems: a source, `DOMAIN=SOURCE` strings, or sources by domain. `steps`
    is its last phase's. `overrides` are `rl.group=8` strings, or values by such keys.
    """
    if isinstance(recipe, Recipe):
        table = recipe.model_dump(exclude_unset=True)
    else:
        table = _read(_find(os.fspath(recipe), Path()), [])
    if data is not None:
        _replace_data(table, _sources(data))
    if reward:
        _set(table, "data.reward", reward)
    for key, value in _changes(overrides):
        _set(table, key, value)
    if steps is not None:
        _set(table, f"{list(Recipe(**table).phases)[-1]}.steps", steps)
    return Recipe(**table)


def _find(name: str, beside: Path) -> Path:
    built_in = {path.stem: path for path in sorted(RECIPES.glob("*.toml"))}
    path = built_in.get(name.lower(), beside / user_path(name))
    if not os.path.exists(path):
        raise UsageError(f"{name!r} is neither a file nor one of {', '.join(built_in)}.")
    return path


def _read(path: Path, children: list[Path]) -> _Table:
    """With `extends`, each key given here replaces the same key of that recipe."""
    if path.resolve() in children:
        raise UsageError(f"{path} extends itself.")
    if len(children) >= _MOST_FILES:
        raise UsageError(f"{children[0]} extends a chain of more than {_MOST_FILES} recipes.")
    table = read_toml(path, _MAX_BYTES)
    if "extends" not in table:
        return table
    parent = _read(_find(str(table.pop("extends")), path.parent), [*children, path.resolve()])
    for name, section in table.items():
        both = isinstance(section, dict) and isinstance(parent.get(name), dict)
        parent[name] = parent[name] | section if both else section
    return parent


def _changes(overrides: Overrides) -> Iterable[tuple[str, Any]]:
    if isinstance(overrides, Mapping):  # a later key may reach into an earlier key's table
        return copy.deepcopy(dict(overrides)).items()
    return map(_parse, [overrides] if isinstance(overrides, str) else overrides)


def _parse(change: str) -> tuple[str, Any]:
    key, equals, text = change.partition("=")
    if not equals:
        raise UsageError(f"A change is KEY=VALUE, such as rl.group=8; got {change!r}.")
    try:
        return key.strip(), parse_toml(f"value = {text}")["value"]
    except ValueError:
        return key.strip(), text.strip()  # a shell has usually taken a string's quotes


def _set(table: _Table, key: str, value: Any) -> None:
    *sections, last = key.split(".")
    for section in sections:
        table = table.setdefault(section, {})
        if not isinstance(table, dict):
            raise UsageError(f"Cannot set {key}: {section} is a value and not a section.")
    table[last] = value


def _sources(data: DataLike) -> dict[str, list[str]]:
    if isinstance(data, Mapping):
        return {domain: _listed(given) for domain, given in data.items()}
    sources: dict[str, list[str]] = {}
    for given in _listed(data):
        if named := re.fullmatch(f"({DOMAIN})=(.+)", given):
            domain, source = named.groups()
        else:
            domain, source = "-".join(re.findall(DOMAIN, Path(given.split(":")[0]).stem)), given
        sources.setdefault(domain or "data", []).append(source)
    return sources


def _listed(given: Source | Sequence[Source]) -> list[str]:
    several: Sequence[Any] = given if isinstance(given, list | tuple) else [given]
    for each in several:
        if not isinstance(each, str | os.PathLike):
            raise UsageError(
                f"Training data is named by its file or source, not given as {type(each).__name__}"
                ". Write your problems to a file with save_problems, and give its path."
            )
    return [os.fspath(each) for each in several]


def _replace_data(table: _Table, sources: dict[str, list[str]]) -> None:
    """What the recipe said of its own domains goes with them."""
    _set(table, "data.sources", sources)
    table["data"].pop("development", None)
    if isinstance(panel := table.get("panel"), dict) and "choose_by" in panel:
        panel["choose_by"] = [domain for domain in panel["choose_by"] if domain in sources]
