"""A recipe: arguments of `train` in a TOML file. The papers' are in `recipes/`."""

import tomllib
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Self

import msgspec

from worstgroup.core.errors import InputError, require_choice, unknown_name
from worstgroup.core.groups import GroupingKind
from worstgroup.core.types import FilePath
from worstgroup.neural.training.methods import make_method, option_names

SHIPPED = Path(__file__).with_name("recipes")


@dataclass(frozen=True)
class Recipe:
    """None is unsaid. No file can allow pickles, overwrite a folder or start a tracker."""

    method: str | None = None
    options: dict[str, Any] | None = None
    selection: str | None = None
    label: str | None = None
    attributes: str | list[str] | None = None
    audit_attributes: str | list[str] | None = None
    split: str | None = None
    grouping: GroupingKind | None = None
    by_class: bool | None = None
    bins: dict[str, int | list[float]] | None = None
    text: str | None = None
    text_pair: str | None = None
    image: str | None = None
    features: str | list[str] | None = None
    ignore: str | list[str] | None = None
    max_length: int | None = None
    epochs: int | None = None
    patience: int | None = None
    batch_size: int | None = None
    optimizer: str | None = None
    learning_rate: float | None = None
    weight_decay: float | None = None
    bf16: bool | None = None
    seeds: int | None = None

    def overridden(self, **given: Any) -> Self:
        """Options give way one by one. Another method keeps those that it has too."""
        merged = replace(self, **{k: v for k, v in given.items() if v is not None})
        options = self.options or {}
        if self.method is not None and merged.method is not None:
            options = {k: v for k, v in options.items() if k in option_names(merged.method)}
        return replace(merged, options=options | dict(given.get("options") or {}))


def read_recipe(name: FilePath | None) -> Recipe:
    if name is None:
        return Recipe()
    shipped = {path.stem: path for path in sorted(SHIPPED.glob("*.toml"))}
    path = shipped.get(str(name), Path(name))
    if not path.is_file():
        raise unknown_name("recipe or file", str(name), shipped)
    try:
        table = _underscored(tomllib.loads(path.read_text(encoding="utf-8-sig")))
        for key in table:
            require_choice("key", key, [each.name for each in fields(Recipe)])
        recipe = msgspec.convert(table, Recipe)
        recipe = replace(recipe, options=_underscored(recipe.options or {}))
        if recipe.method is not None:
            make_method(recipe.method, recipe.options)
    except (ValueError, msgspec.ValidationError) as error:
        raise InputError(f"Mend the recipe {path}. {error}") from error
    return recipe


def _underscored(table: dict[str, Any]) -> dict[str, Any]:
    """So that a key may be spelled as its flag is."""
    return {key.replace("-", "_"): value for key, value in table.items()}
