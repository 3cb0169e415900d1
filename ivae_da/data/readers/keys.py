"""Which of a container's arrays are the items, the labels and so on, and in which splits."""

import math
import re
from collections.abc import Mapping

from ivae_da.errors import UserError
from ivae_da.settings.data import DataOptions

Shapes = Mapping[str, tuple[int, ...]]
Roles = dict[str, dict[str, str]]  # by role, then by split ("" for none), the stored key

ALIASES = {
    "x": ("x", "images", "imgs", "image", "img"),
    "y": ("y", "labels", "label", "targets", "target"),
    "a": ("a",),
    "z": ("z", "latents_values"),
    "z_names": ("z_names",),
}
SPLITS = {"train": "train|training", "val": "val|valid|validation", "test": "test|testing"}
DOMINANCE = 4  # the one large array has this many times the values of any other


def assign_roles(shapes: Shapes, options: DataOptions, per_item: bool = False) -> Roles:
    """By --keys, else by the usual names, else by size. With `per_item`, the shapes are those of one item."""
    given = options.chosen_keys
    wanted = {**ALIASES, **{role: (key,) for role in ("groups", "masks") if (key := getattr(options, role))}}
    roles: Roles = {}
    for role, aliases in wanted.items():
        if role in given and given[role] in shapes:
            roles[role] = {"": given[role]}
        elif given.get(role) != "":
            found = (in_splits(shapes, name) for name in ([given[role]] if role in given else aliases))
            roles[role] = next(filter(None, found), {})
        if given.get(role) and not roles[role]:
            raise UserError(f"it has no key {given[role]!r}; it has {_listed(shapes)}")
    if not roles.get("x"):
        roles["x"] = {"": _largest(shapes)}
    items = roles["x"].values()
    lengths = {side for key in items for side in (*shapes[key][:1], *shapes[key][-1:])}

    def fits(role: str, key: str) -> bool:
        """A key that is only an alias may mean something else, such as the names of the classes."""
        is_alias = role not in given and any(alias in key.lower() for alias in ALIASES.get(role, ())[1:])
        return key not in items and (
            per_item or not is_alias or (len(shapes[key]) <= 2 and bool(lengths & set(shapes[key])))
        )

    return {
        role: keys
        for role, keys in roles.items()
        if role == "x" or (keys and all(fits(role, key) for key in keys.values()))
    }


def in_splits(shapes: Shapes, name: str) -> dict[str, str]:
    """As in x, x_train, train_x, or train/x in a file with groups."""
    stem, found = re.escape(name), {}
    patterns = {split: rf"{stem}[_/-]?({words})|({words})[_/-]?{stem}" for split, words in SPLITS.items()}
    for split, pattern in {"": stem, **patterns}.items():
        if keys := [key for key in shapes if re.fullmatch(pattern, key, re.IGNORECASE)]:
            found[split] = name if name in keys else keys[0]
    if "" in found and "train" in found:  # the whole, and its parts again
        return {"": found[""]}
    return found


def _largest(shapes: Shapes) -> str:
    keys = sorted(shapes, key=lambda key: -math.prod(shapes[key]))
    if len(keys) == 1 or (
        keys and len(shapes[keys[0]]) > 1 and math.prod(shapes[keys[0]]) >= DOMINANCE * math.prod(shapes[keys[1]])
    ):
        return keys[0]
    raise UserError(f"it has the keys {_listed(shapes)}; name the items x, or say which they are with --keys x=KEY")


def _listed(shapes: Shapes) -> str:
    return ", ".join(f"{key!r} {shape}" for key, shape in list(shapes.items())[:20]) or "none"
