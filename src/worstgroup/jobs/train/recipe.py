"""`Recipe`: the options of `train`, be they keywords, flags or the keys of a TOML file.

The command builds its flags from it, so this file imports nothing slow.
"""

import tomllib
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, TypeAlias, TypedDict, cast

import msgspec

from worstgroup.core.errors import InputError, require_choice, unknown_name

SHIPPED = Path(__file__).with_name("recipes")

Columns: TypeAlias = str | Sequence[str] | None


class Recipe(TypedDict, total=False):
    """The options of `train`, each with its help. None is the default, which may follow the input.

    Allowing pickles, overwriting and starting trackers are left out, so that no file can.
    """

    label: Annotated[str | None, "The column of true classes. Default: a benchmark's own."]
    attributes: Annotated[Columns, "The columns that define groups."]
    audit_attributes: Annotated[Columns, "Attributes for the final audit alone."]
    split: Annotated[str | None, "The split column, or 'none'. Default: 'split', if present."]
    subjects: Annotated[str | None, "The column of the person or case that each row belongs to."]
    grouping: Annotated[str | None, "crossed, separate or membership."]
    by_class: Annotated[bool | None, "Split each group by class. Default: yes."]
    bins: Annotated[
        Mapping[str, int | Sequence[float]] | None, "Bin an attribute, as in age=4 or age=30,50."
    ]
    text: Annotated[str | None, "The column of texts."]
    text_pair: Annotated[str | None, "The column of second texts."]
    image: Annotated[str | None, "The column of image paths."]
    max_length: Annotated[int | None, "The most tokens in a text."]
    features: Annotated[Columns, "A table's features. Default: the columns with no role."]
    ignore: Annotated[Columns, "Columns of a table that are not features."]
    method: Annotated[str | None, "erm (default), group-dro, jtt, cnc, ssa, ssa-fixed or ssa-cnc."]
    options: Annotated[Mapping[str, Any] | None, "An option of the method, as in adjustment=2."]
    selection: Annotated[str | None, "What selects the best epoch: worst-class or worst-group."]
    epochs: Annotated[int | None, "Default: images 10, text 3, tables 20."]
    patience: Annotated[int | None, "Stop after this many epochs without a better one."]
    batch_size: Annotated[int | None, "Rows per step, over all processes. Default: 32, tables 256."]
    optimizer: Annotated[str | None, "adamw, or sgd with momentum. Default: sgd for images only."]
    learning_rate: Annotated[float | None, "The peak learning rate."]
    weight_decay: Annotated[float | None, "Default: 0.01, images 0.0001."]
    bf16: Annotated[bool | None, "Use mixed precision."]
    seeds: Annotated[
        int | None, "Train this many times, with successive seeds, and report mean ± deviation."
    ]


def resolve_recipe(name: str | PathLike[str] | None, given: Mapping[str, Any]) -> Recipe:
    """The named recipe, if any, overridden by what is `given`. No value in it is None."""
    from worstgroup.neural.training.methods import option_names

    _require_known(given)
    base = Recipe() if name is None else read_recipe(name)
    recipe = {**base, **{key: value for key, value in given.items() if value is not None}}
    # An empty list of columns takes the recipe's away.
    recipe = {k: v for k, v in recipe.items() if not isinstance(v, list | tuple) or v}
    options = base.get("options") or {}
    if recipe.get("method") != base.get("method", recipe.get("method")):
        # Another method keeps those of the recipe's options that it has too.
        options = {k: v for k, v in options.items() if k in option_names(recipe["method"])}
    return cast(Recipe, recipe | {"options": {**options, **(given.get("options") or {})}})


def read_recipe(name: str | PathLike[str]) -> Recipe:
    """A TOML file, or one of the papers' in `recipes/`."""
    from worstgroup.neural.training.methods import make_method

    shipped = {path.stem: path for path in sorted(SHIPPED.glob("*.toml"))}
    if not (path := shipped.get(str(name), Path(name))).is_file():
        raise unknown_name("recipe or file", str(name), shipped)
    try:
        _require_known(table := _underscored(tomllib.loads(path.read_text(encoding="utf-8-sig"))))
        recipe = msgspec.convert(table, Recipe)
        recipe["options"] = options = _underscored(recipe.get("options") or {})
        if method := recipe.get("method"):
            make_method(method, options)
    except (ValueError, msgspec.ValidationError) as error:
        raise InputError(f"Fix the recipe {path}. {error}") from error
    return recipe


def _require_known(options: Mapping[str, Any]) -> None:
    for key in options:
        require_choice("option of train named", key, Recipe.__annotations__)


def _underscored(table: Mapping[str, Any]) -> dict[str, Any]:
    """So that a key may be spelled as its flag is."""
    return {key.replace("-", "_"): value for key, value in table.items()}
