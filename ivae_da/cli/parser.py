"""The commands and their flags. `COMMANDS`, near the end, lists them, and a function above it adds each one's flags.

The flags of training and of reading data are made from the records in `settings`. docs/flags.md is generated from this
parser, so run `make reference` after a change.
"""

import argparse
from collections.abc import Callable, Iterable
from dataclasses import fields
from pathlib import Path
from typing import Any, NamedTuple

from ivae_da.cli.flags import (
    Parser,
    add_help_reading,
    add_reading_flags,
    add_setting,
    kind_name,
    latent_name,
    latent_numbers,
    positive,
    row_choice,
)
from ivae_da.settings import COMPARED_MODELS, DEFAULT_DATA, RIDGE, VERSION, DecoderSettings, data_fields, model_fields

FORMATS = ("png", "pdf", "svg")  # of pictures

DATA_HELP = (
    "a folder of images, a file of arrays, a table, or the name of a data set: emnist-digits or another split of "
    "EMNIST, mnist, fashion-mnist, dsprites, or sample for 5,000 bundled digits"
)

# The settings that the help of `train`, `compare` and `paper` shows first.
FIRST_TRAIN_SETTINGS = ("model", "minutes", "steps", "policy", "metadata", "groups", "kinds")
FIRST_COMPARE_SETTINGS = ("minutes", "steps")
FIRST_PAPER_SETTINGS = ("minutes", "steps", "seed", "policy", "noise", "prior")

# The titles under which their help shows the other settings. A setting that is not named here comes last.
SETTING_GROUPS = {
    "the model and its latents": ("model", "preset", "latents", "axes", "axes_blur", "kinds"),
    "pairs and batches in your data": ("same", "ignore"),
    "training": (
        "seed",
        "part",
        "batch_size",
        "views",
        "learning_rate",
        "weight_decay",
        "optimiser",
        "schedule",
        "validation",
    ),
    "the networks": ("recipe", "architecture", "width", "depth", "likelihood", "noise", "invert", "scaling"),
    "the prior of the VAE and the flow": ("condition", "family", "prior"),
    "the features model": ("backbone", "backbone_size", "backbone_sha256", "colours", "outline", "within"),
    "the shape and equivariant models": ("pin", "pull", "compass"),
    "the baselines": ("beta",),
    "hardware": ("device", "amp", "compile"),
}

# What differs in the help of `paper`, where the general help would give another model's default.
PAPER_HELP = {
    "minutes": "take this many minutes in all, with reading and figures (default: 10)",
    "steps": "train for this many steps, in place of --minutes (default: as many as the minutes allow)",
    "policy": "the augmentation that makes the views; paper is that of the paper's Table 1 "
    "(default: smooth deformations and changes of thickness)",
    "noise": "the deviation of the Gaussian noise that is added to the inputs, or 0 for none (default: 0.03)",
    "model": "only flow is accepted here (default: flow)",
}
COMPARE_HELP = {
    "minutes": "train each run for this many minutes (default: 1)",
    "steps": "train each run for this many steps, in place of --minutes (default: as many as the minutes allow)",
    "model": "the one model to train, in place of --models (default: see --models)",
    "seed": "the first of the seeds (default: 0)",
}


def given(arguments: argparse.Namespace, names: Iterable[str]) -> dict[str, Any]:
    """Return the values of those flags among `names` that the user gave."""
    return {name: getattr(arguments, name) for name in names if getattr(arguments, name) is not None}


# Flags that several commands have.


def _add_run(command: Parser) -> None:
    command.add_argument("run", metavar="RUN", help="the folder of a trained run")


def _add_data(command: Parser, default: str = "the data that the run was trained on") -> None:
    """Add --data, and the flags that say how to read it. The help shows them after the command's own flags."""
    group = command.add_argument_group("the data")
    group.add_argument("--data", help=f"{DATA_HELP} (default: {default})")
    add_reading_flags(group)


def _add_out(command: Parser, what: str, default: str | None = None) -> None:
    """Add --out, which is required unless it has a `default`, given in words."""
    if default is None:
        command.add_argument("--out", type=Path, required=True, help=f"{what} (required)")
    else:
        command.add_argument("--out", type=Path, help=f"{what} (default: {default})")


def _add_format(command: Parser, formats: tuple[str, ...] = FORMATS) -> None:
    command.add_argument("--format", choices=formats, default="png", help="the pictures' file format (default: png)")


def _add_split(command: Parser) -> None:
    command.add_argument(
        "--split",
        choices=("all", "train", "test"),
        default="all",
        help="take all items, the training items, or the held-out ones (default: all)",
    )


def _add_switch(command: Parser, flag: str, help_text: str) -> None:
    """Add a flag that takes no value, and is off unless it is given."""
    command.add_argument(flag, action="store_true", help=help_text)


def _add_json(command: Parser) -> None:
    _add_switch(command, "--json", "print the result as JSON, in place of text")


def _add_policy(command: Parser) -> None:
    command.add_argument(
        "--policy",
        default="paper",
        help="the augmentation: paper, affine, none, or terms as in rotate=-20:20,translate=0.15 (default: paper)",
    )


def _add_seed(command: Parser) -> None:
    command.add_argument("--seed", type=int, default=0, help="the seed of the random draws (default: 0)")


def _add_size_and_pose(command: Parser, size_counts: bool = True) -> None:
    """Add the flags that say which latents of pose an analysis takes into account."""
    command.add_argument(
        "--size",
        action=argparse.BooleanOptionalAction,
        help=f"whether to take the objects' size into account (default: {'yes' if size_counts else 'no'})",
    )
    command.add_argument(
        "--pose",
        action=argparse.BooleanOptionalAction,
        help="whether to take the objects' position and angle into account (default: no)",
    )


def _add_choice_of_latents(command: Parser, usual_count: int) -> None:
    command.add_argument("--top", type=positive, metavar="N", help=f"draw the first N latents (default: {usual_count})")
    command.add_argument(
        "--latents", type=latent_numbers, help="draw these latents, as in 1,2,7 (default: those of --top)"
    )


def _add_evidence(command: Parser) -> None:
    """Add the flags that give a check more to go on."""
    _add_switch(
        command,
        "--repeat",
        "train two more runs, each on half of the data, to see which latents repeat; the run keeps them",
    )
    command.add_argument(
        "--against",
        nargs="+",
        action="extend",
        default=[],
        metavar="RUN",
        help="other runs whose latents to compare with this run's (default: none)",
    )
    command.add_argument(
        "--factors",
        type=Path,
        metavar="FILE",
        help="a CSV file of your own measurements, with a row for each item, to match the latents to (default: none)",
    )


# The commands that train.


def _train_flags(command: Parser) -> None:
    _add_training(command, FIRST_TRAIN_SETTINGS, "the folder to write the run to (default: a new one in runs/)", {})


def _paper_flags(command: Parser) -> None:
    out_help = "the folder to write the run to; if it holds one already, training goes on (default: a new one in runs/)"
    first = _add_training(command, FIRST_PAPER_SETTINGS, out_help, PAPER_HELP)
    first.add_argument(
        "--format", choices=FORMATS, default="png", help="the file format of Figs. 3 to 10 (default: png)"
    )


def _add_training(
    command: Parser,
    first_settings: tuple[str, ...],
    out_help: str,
    other_help: dict[str, str],
    starts_from_runs: bool = True,
) -> argparse._ArgumentGroup:
    """Add a flag for every setting, in groups, and return the first group, which holds the few that matter most.

    `other_help` replaces the help of some settings. `starts_from_runs` adds --resume and --init.
    """
    command.usage = "%(prog)s --data DATA --out RUN [flags]"
    remaining = model_fields() | data_fields()

    def add_settings(group: argparse._ArgumentGroup, names: Iterable[str]) -> None:
        for name in names:
            if name in remaining:
                add_setting(group, remaining.pop(name), other_help.get(name))

    first = command.add_argument_group("most people need only these")
    first.add_argument("--data", help=f"{DATA_HELP} (default: {DEFAULT_DATA})")
    first.add_argument("--out", metavar="RUN" if starts_from_runs else "FOLDER", help=out_help)
    add_settings(first, first_settings)

    reading = command.add_argument_group("reading the data")
    starting = command.add_argument_group("starting from a file or another run")
    if starts_from_runs:
        _add_starting_runs(starting)
    _add_stored_settings(starting)
    for title, names in SETTING_GROUPS.items():
        add_settings(command.add_argument_group(title), names)
    add_settings(command.add_argument_group("other settings"), model_fields())
    add_reading_flags(reading, already_added=data_fields().keys() - remaining.keys())
    return first


def _add_starting_runs(group: argparse._ArgumentGroup) -> None:
    group.add_argument(
        "--resume",
        action="store_true",
        help="go on with the run in --out; a larger --steps or --minutes extends a finished run",
    )
    group.add_argument("--init", metavar="RUN", help="fine-tune: start from this run's weights (default: new weights)")


def _add_stored_settings(group: argparse._ArgumentGroup) -> None:
    group.add_argument(
        "--config",
        type=Path,
        metavar="FILE",
        help="read settings from this TOML or JSON file; flags override them (default: none)",
    )
    group.add_argument(
        "--data-of", metavar="RUN", help="train on this run's data, read in the same way (default: none)"
    )


def _train_decoder_flags(command: Parser) -> None:
    _add_run(command)
    for spec in fields(DecoderSettings):
        add_setting(command, spec)
    start = command.add_mutually_exclusive_group()
    start.add_argument("--resume", action="store_true", help="go on with the run's decoder, as happens without a flag")
    start.add_argument("--restart", action="store_true", help="begin a new decoder, in place of the one that it has")
    command.add_argument("--data", help="the run's training data, if that has moved (default: where it was)")


def _compare_flags(command: Parser) -> None:
    out_help = (
        "the folder for the runs, the table and the grids; the same command goes on where it stopped "
        "(default: none, which only prints the table of RUNs)"
    )
    first = _add_training(command, FIRST_COMPARE_SETTINGS, out_help, COMPARE_HELP, starts_from_runs=False)
    command.usage = "%(prog)s --data DATA --out FOLDER [--vary SETTING=A,B ...] [flags]\n       %(prog)s RUN [RUN ...]"
    first.add_argument("runs", nargs="*", metavar="RUN", help="score these runs, and train none")
    first.add_argument(
        "--vary",
        nargs="+",
        action="append",
        default=[],
        metavar="SETTING=A,B",
        help="try each of these values of a setting; repeat the flag for all combinations. Values that hold commas "
        "are separate words, as in --vary policy none rotate=20,zoom=0.2 (default: none)",
    )
    first.add_argument(
        "--models",
        help="the models to compare: any values of --model, and pca (default: with --vary, the first model that has "
        f"the settings, which is usually vae; otherwise {','.join(COMPARED_MODELS)})",
    )
    first.add_argument("--seeds", type=positive, help="the number of runs for each row (default: 3)")
    first.add_argument("--jobs", type=positive, help="the number of runs that train at once (default: 1)")
    first.add_argument(
        "--scored-on", metavar="DATA", help="score the models on all of this data (default: the held-out items)"
    )


# The commands that find what is in the data.


def _outliers_flags(command: Parser) -> None:
    _add_run(command)
    _add_out(command, "the .csv file of every item's score; pictures of the worst items are written beside it")
    _add_size_and_pose(command)
    _add_format(command)
    _add_data(command)


def _kinds_flags(command: Parser) -> None:
    _add_run(command)
    command.add_argument(
        "--count",
        type=positive,
        help="the number of kinds to find (default: the kinds that the run has, or else as many as the data shows)",
    )
    command.add_argument(
        "--name",
        nargs="+",
        action="extend",
        type=kind_name,
        metavar="K=NAME",
        help="name kinds, as in 0=round 1=lobed; kinds that get the same name are merged "
        "(default: the names that they have)",
    )
    command.add_argument(
        "--restore",
        nargs="?",
        const=1,
        type=positive,
        metavar="N",
        help="go back to the kinds that the run had N fits ago, with their names (default for N: 1)",
    )
    _add_size_and_pose(command, size_counts=False)
    _add_out(command, "the folder to write to", "RUN/kinds, or for other data a folder beside that")
    _add_format(command)
    _add_data(command, "the run's own; other data is assigned to the run's kinds, and never changes them")


def _label_flags(command: Parser) -> None:
    _add_run(command)
    command.add_argument(
        "--examples",
        type=Path,
        required=True,
        metavar="FILE",
        help="a table of a few named items, with the columns label, and file or row (required)",
    )
    _add_out(command, "the .csv file of every item's label; a picture of the items to name next is written beside it")
    _add_switch(command, "--as-kinds", "also make the labels the run's kinds, so that `contrast` tests their shares")
    _add_format(command)
    _add_data(command)


def _similar_flags(command: Parser) -> None:
    _add_run(command)
    command.add_argument(
        "--to",
        required=True,
        metavar="FILE",
        help="the item to compare with: a file, an item's name, or the number of a row of the data, from 0 (required)",
    )
    command.add_argument("--count", type=positive, default=11, help="the number of items to find (default: 11)")
    _add_out(command, "the picture or .csv file to write", "RUN/figures/similar.png")
    _add_data(command)


def _traits_flags(command: Parser) -> None:
    _add_run(command)
    _add_switch(
        command,
        "--repeat",
        "train two more runs, each on half of the data, to see which traits repeat; the run keeps them",
    )
    _add_out(command, "the folder to write to", "RUN/traits")
    _add_format(command)


def _contrast_flags(command: Parser) -> None:
    _add_run(command)
    command.add_argument(
        "--by",
        required=True,
        metavar="COLUMN",
        help="the column of the metadata that holds the groups to compare, or label for the labels (required)",
    )
    command.add_argument(
        "--unit",
        metavar="COLUMNS",
        help="the columns that say what was treated independently, as in well or plate,well; none means that every "
        "item was (default: the run's --groups)",
    )
    command.add_argument(
        "--batch",
        metavar="COLUMNS",
        help="the columns that say what was processed together, such as plate; groups are then compared only within "
        "a batch (default: none)",
    )
    command.add_argument(
        "--reference",
        metavar="GROUP",
        help="the group that the others are compared with (default: one called control, or else the first)",
    )
    command.add_argument(
        "--dose",
        action=argparse.BooleanOptionalAction,
        help="if --by holds numbers, fit one straight line to them, or with --no-dose take them as mere names "
        "(default: test them as groups, and then for a trend)",
    )
    command.add_argument(
        "--only",
        metavar="NAMES",
        help="test only these latents or roles; the word kinds stands for the kinds' shares (default: all)",
    )
    _add_size_and_pose(command)
    command.add_argument("--noun", help="what the sentences call the items, as in cells (default: images)")
    _add_out(command, "the folder to write to", "RUN/contrast")
    _add_format(command)
    _add_data(command)


def _map_flags(command: Parser) -> None:
    _add_run(command)
    _add_out(command, "the picture to write, or a .csv or .npy file for the coordinates")
    command.add_argument(
        "--colour",
        "--color",
        metavar="COLUMN",
        help="colour the items by a column of the metadata, by label, by kind, or by a latent's name "
        "(default: by label, or else by kind)",
    )
    _add_size_and_pose(command)
    _add_data(command)


# The commands that judge a run and write it up.


def _check_flags(command: Parser) -> None:
    command.add_argument("run", nargs="?", metavar="RUN", help="the folder of a trained run")
    command.add_argument(
        "--latents",
        nargs="+",
        type=Path,
        metavar="FILE",
        help="in place of a run, check the latents of any model: a .npy or .csv file with a row for each item, and "
        "further files with other models' latents of the same items; --factors gives the true ones (default: none)",
    )
    _add_evidence(command)
    _add_json(command)
    _add_data(command)


def _report_flags(command: Parser) -> None:
    _add_run(command)
    _add_out(command, "the HTML file to write", "RUN/report.html")
    command.add_argument(
        "--show",
        metavar="COLUMNS",
        help="put these columns of the metadata into the page, to colour its map by "
        "(default: only the labels, and the columns of the last contrast)",
    )
    _add_evidence(command)
    _add_data(command)


def _methods_flags(command: Parser) -> None:
    _add_run(command)
    _add_out(command, "the .txt or .md file to write", "print them")


def _figures_flags(command: Parser) -> None:
    _add_run(command)
    _add_out(command, "the folder to write to", "RUN/figures")
    _add_format(command)


# The commands that look at the latents.


def _traverse_flags(command: Parser) -> None:
    _add_run(command)
    _add_choice_of_latents(command, usual_count=20)
    command.add_argument("--steps", type=positive, help="the number of pictures in a row, as 5, 7 or 9 (default: 9)")
    command.add_argument(
        "--range",
        type=float,
        default=2.0,
        help="how far to move each latent to either side, in standard deviations (default: 2)",
    )
    command.add_argument(
        "--spread",
        choices=("data", "class"),
        help="move as far as all the data does, or only as far as each row's class or kind does "
        "(default: class, or data if there are no labels; the features model has rows of both sorts)",
    )
    command.add_argument(
        "--magnify",
        type=float,
        help="lengthen the steps of the latents of shape by this factor (default: 1, or 2 with --paper)",
    )
    command.add_argument(
        "--rows",
        type=row_choice,
        help="the number of rows, or the names of their classes with commas, as in 3,7; a comma after a single "
        "number makes it a name (default: as many as fit on a page)",
    )
    command.add_argument(
        "--image",
        help="start from your own image, or from a folder of a few; a decoder from `train-decoder` edits that very "
        "image (default: the mean of each class or kind)",
    )
    _add_switch(command, "--real", "show real items, or for a model with its own decoder their aligned means")
    layout = command.add_mutually_exclusive_group()
    layout.add_argument("--paper", action="store_true", help="lay the pictures out as the paper's Figs. 4 to 10")
    layout.add_argument(
        "--grid",
        action="store_true",
        help="draw one image, with a row for each of the first 10 latents; it is a held-out one, unless --image gives "
        "a file or the number of a row of the data",
    )
    _add_out(command, "the folder to write to", "RUN/figures, or its subfolder paper, real or chosen")
    _add_format(command, (*FORMATS, "gif"))


def _examples_flags(command: Parser) -> None:
    _add_run(command)
    _add_choice_of_latents(command, usual_count=10)
    _add_out(command, "the folder to write to", "RUN/figures")
    _add_format(command)
    _add_data(command)


def _name_flags(command: Parser) -> None:
    _add_run(command)
    command.add_argument(
        "names",
        nargs="*",
        type=latent_name,
        metavar="N=NAME",
        help="a latent's number and its name, as in 2=smile; 2= takes the name away (default: only list the names)",
    )


# The commands that take items in and out.


def _encode_flags(command: Parser) -> None:
    _add_run(command)
    _add_out(command, "the .npy file to write, or a .csv file, which also holds the items' names and metadata")
    _add_switch(command, "--pose", "write only the latents of pose, in degrees, pixels and factors")
    _add_switch(command, "--raw", "write the latents in the model's own axes and order, and not in the fitted axes")
    _add_switch(command, "--kinds", "add columns for each item's kind, and the confidence in it")
    _add_switch(command, "--traits", "add columns for each kind's traits; they are empty for items of other kinds")
    _add_switch(command, "--uncertainty", "add a column sd_NAME with the standard deviation of each latent")
    _add_switch(
        command,
        "--log-likelihood",
        "add a last column with the log-likelihood: exact for a flow, and otherwise its lower bound, the ELBO",
    )
    _add_split(command)
    _add_data(command)


def _decode_flags(command: Parser) -> None:
    _add_run(command)
    command.add_argument(
        "--latents",
        type=Path,
        required=True,
        metavar="FILE",
        help="the .npy or .csv file of latents, as `encode` writes it (required)",
    )
    _add_out(command, "the .npy file to write")
    _add_switch(command, "--raw", "take the latents to be in the model's own axes and order, as from `encode --raw`")
    _add_seed(command)


def _reconstruct_flags(command: Parser) -> None:
    _add_run(command)
    _add_out(command, "the .npy file to write, or a picture, which shows the first few items")
    _add_split(command)
    _add_data(command)


def _canonical_flags(command: Parser) -> None:
    _add_run(command)
    _add_out(command, "the .npy file to write")
    _add_split(command)
    _add_data(command)


def _interpolate_flags(command: Parser) -> None:
    _add_run(command)
    command.add_argument("a", metavar="A", help="the first item: a file, or the number of a row of the data, from 0")
    command.add_argument("b", metavar="B", help="the last item, given in the same way")
    command.add_argument(
        "--steps", type=positive, default=9, help="the number of items to draw, counting both ends (default: 9)"
    )
    _add_out(command, "the picture or .npy file to write", "RUN/figures/interpolation.png")
    _add_data(command)


def _sample_flags(command: Parser) -> None:
    _add_run(command)
    command.add_argument(
        "--image", required=True, help="the image to draw views of, or a folder or array of a few items (required)"
    )
    command.add_argument("--count", type=positive, default=8, help="the number of views of each item (default: 8)")
    command.add_argument(
        "--label", help="the class to draw from, which a run with --condition label needs (default: none)"
    )
    _add_seed(command)
    _add_out(command, "the picture or .npy file to write", "RUN/figures/samples.png")


# The commands that study a policy, and need no run.


def _augment_flags(command: Parser) -> None:
    _add_out(command, "the .png, .pdf or .svg file to write")
    _add_policy(command)
    _add_seed(command)
    _add_data(command, DEFAULT_DATA)


def _moments_flags(command: Parser) -> None:
    _add_out(command, "the .npz file to write; a .png file of the same name shows a few of the images")
    _add_policy(command)
    _add_split(command)
    command.add_argument("--size", type=positive, metavar="N", help="take only the first N images (default: all)")
    _add_data(command, DEFAULT_DATA)


def _regress_flags(command: Parser) -> None:
    _add_policy(command)
    command.add_argument("--size", type=positive, metavar="N", help="train on N images, drawn at random (default: all)")
    command.add_argument(
        "--samples",
        type=positive,
        metavar="N",
        help="train on N random views of each image (default: on the expected loss over all views, with no sampling)",
    )
    command.add_argument(
        "--ridge",
        type=float,
        default=RIDGE,
        help=f"the weight of the squared weights, which are added to the summed loss (default: {RIDGE:g})",
    )
    command.add_argument(
        "--precision",
        type=float,
        help="also say how many views it would take to know the mean loss to within this amount (default: none)",
    )
    _add_seed(command)
    _add_json(command)
    _add_data(command, DEFAULT_DATA)


class Command(NamedTuple):
    """One command of `ivae-da`."""

    name: str
    function: str  # what carries it out, as "module:function" within `ivae_da.cli`
    add_flags: Callable[[Parser], None]
    about: str  # its line in `ivae-da --help`


# The commands, by the task that they serve.
COMMANDS = {
    "Train": (
        Command("train", "training:train", _train_flags, "train a model and draw its figures"),
        Command("train-decoder", "training:train_decoder", _train_decoder_flags, "teach a features run to draw"),
        Command("paper", "training:paper", _paper_flags, "train the paper's flow, and draw the paper's Figs. 3 to 10"),
        Command("compare", "training:compare", _compare_flags, "vary models and settings, and tabulate their scores"),
    ),
    "Find what is in the data": (
        Command("outliers", "analyses:outliers", _outliers_flags, "find damaged items, unusual items and near copies"),
        Command("kinds", "analyses:kinds", _kinds_flags, "sort the items into kinds (clusters), without labels"),
        Command("label", "analyses:label", _label_flags, "label all the items from a few that you have named"),
        Command("similar", "analyses:similar", _similar_flags, "list and show the items that are most like one"),
        Command("traits", "analyses:traits", _traits_flags, "find what varies within each kind, apart from warping"),
        Command("contrast", "analyses:contrast", _contrast_flags, "test what differs between groups, or along a dose"),
        Command("map", "analyses:draw_map", _map_flags, "draw a map on which similar items lie close together"),
    ),
    "Judge and write up": (
        Command("check", "analyses:check", _check_flags, "test whether the latents can be trusted"),
        Command("report", "analyses:report", _report_flags, "write an HTML page on which to explore the run"),
        Command("methods", "analyses:methods", _methods_flags, "write the methods for a paper, with references"),
        Command("figures", "analyses:figures", _figures_flags, "save the run's figures, with their numbers as CSV"),
    ),
    "Look at the latents": (
        Command("traverse", "using:traverse", _traverse_flags, "draw what changes when one latent moves at a time"),
        Command("examples", "using:examples", _examples_flags, "show real items along each latent, and the worst fits"),
        Command("name", "using:name", _name_flags, "name latents, or list their names"),
    ),
    "Take items in and out": (
        Command("encode", "using:encode", _encode_flags, "write the latents of each item"),
        Command("decode", "using:decode", _decode_flags, "turn latents into items"),
        Command("reconstruct", "using:reconstruct", _reconstruct_flags, "draw items again from their latents"),
        Command("canonical", "using:canonical", _canonical_flags, "write the images with their pose undone"),
        Command("interpolate", "using:interpolate", _interpolate_flags, "draw the steps from one item to another"),
        Command("sample", "using:sample", _sample_flags, "draw new views of an image from the model"),
    ),
    "Study an augmentation policy": (
        Command("augment", "augmenting:augment", _augment_flags, "draw images above their augmented views"),
        Command("moments", "augmenting:moments", _moments_flags, "compute the mean and variance of each image's views"),
        Command("regress", "augmenting:regress", _regress_flags, "fit a linear classifier on augmented images"),
    ),
}


def build_parser() -> Parser:
    """Return the parser of the whole command line. What it parses has a `function`, which names the command's code."""
    parser = Parser(
        prog="ivae-da",
        description=f"Interpretable, reproducible latent factors from unlabelled images.\n\n{_overview()}",
        usage="%(prog)s COMMAND [flags]",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add_help_reading(parser)
    parser.add_argument("--version", action="version", version=f"ivae-da {VERSION}", help="show the version and exit")
    subparsers = parser.add_subparsers(
        dest="command", required=True, metavar="COMMAND", prog="ivae-da", help=argparse.SUPPRESS
    )
    for commands in COMMANDS.values():
        for command in commands:
            sentence = f"{command.about[0].upper()}{command.about[1:]}."
            subparser = subparsers.add_parser(command.name, description=sentence)
            subparser.set_defaults(function=command.function)
            command.add_flags(subparser)
    return parser


def _overview() -> str:
    """Return the commands by task, for `ivae-da --help`. argparse itself could only give them as one long list."""
    lines = []
    for task, commands in COMMANDS.items():
        lines.append(f"{task}:")
        lines += [f"  {command.name:15}{command.about}" for command in commands]
        lines.append("")
    lines.append("`ivae-da COMMAND --help` lists the flags of each.")
    return "\n".join(lines)
