"""The names under which a model's tensors stand in a run's files, which do not depend on how the code is arranged."""

# The start of a tensor's name in the model, and the start of its name in the files. The first that fits counts.
PREFIXES = {
    "module.likelihood.": "noise.",
    "module.residual.": "rest.",
    "module.residual_centre": "rest_centre",
    "module.atlas.classifier.": "atlas.sorter.",
    "module.": "",
}
FITTED = ("scaling.", "axes.", "refitted_prior.", "atlas.", "units.")  # the stored parts that are fitted after training


def stored_name(name: str) -> str:
    """Return the name in the files for this name in a model's `state_dict`."""
    for in_model, in_files in PREFIXES.items():
        if name.startswith(in_model):
            return in_files + name.removeprefix(in_model)
    return name


def name_in_module(stored: str) -> str:
    """Return the name in a model's `state_dict` of a tensor of its `module`, for this name in the files."""
    in_model, in_files = next(pair for pair in PREFIXES.items() if stored.startswith(pair[1]))
    return in_model + stored.removeprefix(in_files)
