"""The commands' flags. Training and data flags come from the fields of the records in `settings`."""

import argparse
from collections.abc import Callable, Iterable
from dataclasses import MISSING, Field
from pathlib import Path
from typing import Any, NoReturn

from ivae_da.settings import DEFAULT_DATA, RIDGE, VERSION, data_fields, model_fields, setting_type

DATA = "a name (emnist-digits and the other splits, mnist, fashion-mnist, dsprites, sample) or a file or folder"
POLICY = "paper, affine, none, or terms as in rotate=-20:20,translate=0.15 (default: paper)"
COMPARED = "equivariant,vae,beta-vae,beta-tcvae,pca"
SHARED = ("latents", "policy", "axes", "device", "backbone")
SPLITS = ("all", "train", "test")
FORMATS = ("png", "pdf", "svg")
FIRST_FLAGS = ("model", "metadata", "groups", "same", "ignore", "policy", "kinds")  # of `train`
FIRST_PAPER_FLAGS = ("minutes", "steps", "seed", "policy", "noise", "prior")
TASKS = {  # each with the module of its commands, and what they do
    "Train": (
        "training",
        {
            "train": "train a model and draw its figures",
            "paper": "train the paper's flow for ten minutes, draw its Figs. 3 to 10, and check its theorem",
            "compare": "train several models for the same time, and write their table",
        },
    ),
    "Find what is in the data": (
        "analyses",
        {
            "outliers": "find damaged items, unusual ones and copies",
            "kinds": "find the kinds of item, without labels",
            "traits": "find what varies within each kind, and no warp gives",
            "contrast": "say what differs between groups, or along a dose",
            "map": "draw a map of the items",
        },
    ),
    "Judge and write up": (
        "analyses",
        {
            "check": "test whether the latents can be trusted",
            "report": "write an HTML page to explore the run",
            "methods": "write a paragraph of methods, with references",
            "figures": "save the run's figures for a paper, with their numbers as CSV",
        },
    ),
    "Look at the latents": (
        "using",
        {
            "traverse": "draw the latents' traversals",
            "examples": "draw real items along each latent, and the worst explained",
            "name": "name latents, or list their names",
        },
    ),
    "Take items in and out": (
        "using",
        {
            "encode": "write the latents of data",
            "decode": "write the items that latents stand for",
            "reconstruct": "draw items again from their latents",
            "canonical": "write images with their pose undone",
            "interpolate": "draw the way from one item to another",
            "sample": "draw new views of an image from the model",
        },
    ),
    "Study a policy": (
        "augmenting",
        {
            "augment": "draw images above their augmented views",
            "moments": "compute the mean and variance of each image's views",
            "regress": "fit a linear classifier on augmented images",
        },
    ),
}


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today would break when a later flag shares its start.
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}; see `{self.prog} --help`\n")


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def latent_numbers(text: str) -> list[int]:
    return [positive(number) - 1 for number in text.split(",")]


def row_choice(text: str) -> int | list[str]:
    return positive(text) if text.isdecimal() else [name for name in text.split(",") if name]


def latent_name(text: str) -> tuple[int, str]:
    number, name = text.split("=", 1)
    return positive(number) - 1, name


def given(arguments: argparse.Namespace, names: Iterable[str]) -> dict[str, Any]:
    """The flags among `names` that the user gave."""
    return {name: getattr(arguments, name) for name in names if getattr(arguments, name) is not None}


def _add_settings(group: argparse._ArgumentGroup, specs: Iterable[Field]) -> None:
    for spec in specs:
        flag, kind = "--" + spec.name.replace("_", "-"), setting_type(spec)
        about, default = spec.metadata["about"], spec.default
        if default not in (None, MISSING) and kind is not bool:
            about += f" (default: {default:.3g})" if kind is float else f" (default: {default})"
        if kind is bool:
            group.add_argument(flag, action=argparse.BooleanOptionalAction, help=about)
        else:
            group.add_argument(flag, type=kind, choices=spec.metadata["choices"] or None, help=about)


def _overview() -> str:
    lines = []
    for task, (_, commands) in TASKS.items():
        lines += [f"{task}:", *(f"  {name:13}{about}" for name, about in commands.items()), ""]
    return "\n".join([*lines, "`ivae-da COMMAND --help` lists the flags of each."])


def build_parser() -> Parser:
    parser = Parser(
        prog="ivae-da",
        description=f"Interpretable, reproducible latent factors from unlabelled images.\n\n{_overview()}",
        usage="%(prog)s COMMAND [flags]",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"ivae-da {VERSION}")
    commands = parser.add_subparsers(
        dest="command", required=True, metavar="COMMAND", prog="ivae-da", help=argparse.SUPPRESS
    )

    def command(name: str, run: bool = False, data: str | None = None) -> Parser:
        module, about = next((module, each[name]) for module, each in TASKS.values() if name in each)
        sub = commands.add_parser(name, description=f"{about[0].upper()}{about[1:]}.")
        sub.set_defaults(function=f"{module}:{'draw_map' if name == 'map' else name}")
        if run:
            sub.add_argument("run", metavar="RUN", help="a run folder")
        if data:
            sub.add_argument("--data", help=f"{DATA} (default: {data})")
            _add_settings(sub.add_argument_group("reading the data"), data_fields().values())
        return sub

    _add_train(command("train"), FIRST_FLAGS, "the run folder (default: a new one in runs/)")
    paper = command("paper")
    _add_train(paper, FIRST_PAPER_FLAGS, "the run folder, which the same command goes on with (default: a new one)")
    paper.add_argument("--format", choices=FORMATS, default="png", help="of Figs. 3 to 10 (default: png)")
    _add_analyses(command)
    _add_others(command)
    return parser


def _add_train(train: Parser, first_flags: tuple[str, ...], out: str) -> None:
    train.usage = "%(prog)s --data DATA --out RUN [flags]"
    first, specs = train.add_argument_group("most people need only these"), model_fields() | data_fields()
    first.add_argument("--data", help=f"{DATA} (default: {DEFAULT_DATA})")
    first.add_argument("--out", help=out)
    _add_settings(first, (specs[name] for name in first_flags))
    going_on = train.add_argument_group("starting from something")
    going_on.add_argument("--config", type=Path, help="a TOML or JSON file of settings; flags override it")
    going_on.add_argument("--data-of", metavar="RUN", help="take this run's data, read in the same way")
    going_on.add_argument("--resume", action="store_true", help="go on with the run in --out; more --steps extend it")
    going_on.add_argument("--init", metavar="RUN", help="fine-tune: start from this run's weights")
    for title, some in (
        ("reading the data", data_fields()),
        ("model and training (unset ones suit the data)", model_fields()),
    ):
        _add_settings(train.add_argument_group(title), (spec for name, spec in some.items() if name not in first_flags))


def _add_others(command: Callable[..., Parser]) -> None:
    traverse = command("traverse", run=True)
    traverse.add_argument("--top", type=positive, help="how many latents (default: 20)")
    traverse.add_argument("--range", type=float, default=2.0, help="standard deviations to each side (default: 2)")
    traverse.add_argument(
        "--spread", choices=("data", "class"), help="whose standard deviations (default: class, or data without labels)"
    )
    traverse.add_argument("--rows", type=row_choice, help="how many, or names with a comma (default: a page of them)")
    traverse.add_argument("--image", help="start from your own image, or a folder of a few")
    traverse.add_argument("--format", choices=(*FORMATS, "gif"), default="png", help="default: png")
    traverse.add_argument("--magnify", type=float, help="lengthen the steps of shape latents (default: 1; --paper: 2)")
    traverse.add_argument(
        "--real", action="store_true", help="make sharp pictures from real images, aligned and averaged"
    )
    traverse.add_argument(
        "--paper", action="store_true", help="lay out this run's latents as the paper's Figs. 4 to 10"
    )
    traverse.add_argument("--out", type=Path, help="a folder (default: RUN/figures, or RUN/figures/chosen)")

    examples = command("examples", True, "the run's own")
    examples.add_argument("--top", type=positive, help="how many latents (default: 10)")
    examples.add_argument("--out", type=Path, help="a folder (default: RUN/figures)")
    for sub in (traverse, examples):
        sub.add_argument("--latents", type=latent_numbers, help="these latents in place of the top ones, as in 1,2,7")

    name = command("name", run=True)
    name.add_argument("names", nargs="*", type=latent_name, metavar="N=NAME", help="as in 2=smile; 2= takes it away")

    encode = command("encode", run=True, data="the run's own")
    encode.add_argument("--out", type=Path, required=True, help="a .npy file, or a .csv with file names")
    encode.add_argument("--pose", action="store_true", help="only the pinned latents, in degrees, pixels and factors")
    encode.add_argument("--uncertainty", action="store_true", help="add each latent's standard deviation, as sd_NAME")
    encode.add_argument(
        "--log-likelihood", action="store_true", help="add a last column: the ELBO, or a flow's exact one"
    )

    encode.add_argument("--kinds", action="store_true", help="add each item's kind and its confidence")
    encode.add_argument("--traits", action="store_true", help="add each kind's traits, empty for items of other kinds")

    reconstruct = command("reconstruct", run=True, data="the run's own")
    reconstruct.add_argument("--out", type=Path, required=True, help="a .npy file, or a picture of the first items")

    interpolate = command("interpolate", run=True, data="the run's own")
    for end in ("a", "b"):
        interpolate.add_argument(end, metavar=end.upper(), help="a file of one item, or a row of the data, from 0")
    interpolate.add_argument("--steps", type=positive, default=9, help="with both ends (default: 9)")
    interpolate.add_argument("--out", type=Path, help="a picture or .npy file (default: RUN/figures/interpolation.png)")

    canonical = command("canonical", run=True, data="the run's own")
    canonical.add_argument("--out", type=Path, required=True, help="a .npy file")
    for sub in (encode, reconstruct, canonical):
        sub.add_argument("--split", choices=SPLITS, default="all", help="which rows (default: all)")

    decode = command("decode", run=True)
    decode.add_argument("--latents", type=Path, required=True, help="a .npy or .csv file, as `encode` writes")
    decode.add_argument("--out", type=Path, required=True, help="a .npy file")
    for sub in (encode, decode):
        sub.add_argument("--raw", action="store_true", help="use the model's own axes and order")

    sample = command("sample", run=True)
    sample.add_argument("--image", required=True, help="an image, or a folder or array of a few items")
    sample.add_argument("--count", type=positive, default=8, help="views of each (default: 8)")
    sample.add_argument("--label", help="the class, for a run with --condition label")
    sample.add_argument("--out", type=Path, help="a picture or a .npy file (default: RUN/figures/samples.png)")

    check = command("check", run=True, data="the run's own")
    report = command("report", run=True, data="the run's own")
    report.add_argument("--out", type=Path, help="default: RUN/report.html")
    report.add_argument("--show", metavar="COLUMNS", help="to colour the map by; the page holds no others unasked")
    for sub in (check, report):
        sub.add_argument(
            "--against", nargs="+", action="extend", default=[], metavar="RUN", help="runs to compare with"
        )
        sub.add_argument("--factors", type=Path, help="a CSV of your own measurements, a row for each item")
        sub.add_argument("--repeat", action="store_true", help="train two runs on halves, and keep them in the run")

    compare = command("compare", data=DEFAULT_DATA)
    compare.add_argument("--models", default=COMPARED, help=f"any models, and pca (default: {COMPARED})")
    compare.add_argument("--seeds", type=positive, default=3, help="runs of each model (default: 3)")
    compare.add_argument("--minutes", type=float, default=1.0, help="of training for each run (default: 1)")
    compare.add_argument("--out", type=Path, required=True, help="a folder; the same command goes on with it")
    compare.add_argument("--scored-on", help="score on all of this data, in place of the held-out rows")
    shared = compare.add_argument_group("for every model (the policy only for those with views)")
    _add_settings(shared, (model_fields()[name] for name in SHARED))

    augment = command("augment", data=DEFAULT_DATA)
    augment.add_argument("--out", type=Path, required=True, help="a .png, .pdf or .svg file")

    moments = command("moments", data=DEFAULT_DATA)
    moments.add_argument(
        "--out", type=Path, required=True, help="a .npz file; a .png of the same name shows the first images"
    )
    moments.add_argument("--split", choices=SPLITS, default="all", help="which rows (default: all)")
    moments.add_argument("--size", type=positive, help="take only the first SIZE rows")

    regress = command("regress", data=DEFAULT_DATA)
    regress.add_argument("--size", type=positive, help="training images, drawn at random (default: all)")
    regress.add_argument("--samples", type=positive, help="sampled views of each (default: the expectation)")
    regress.add_argument(
        "--ridge",
        type=float,
        default=RIDGE,
        help=f"weight of |W|^2 beside the summed loss (default: {RIDGE:g})",
    )
    regress.add_argument(
        "--precision", type=float, help="also give the views needed to know the mean loss this closely"
    )

    for sub in (augment, moments, regress):
        sub.add_argument("--policy", default="paper", help=POLICY)
    for sub in (sample, augment, regress):
        sub.add_argument("--seed", type=int, default=0, help="seed of the views (default: 0)")
    for sub in (check, regress):
        sub.add_argument("--json", action="store_true", help="print JSON in place of text")
    examples.add_argument("--format", choices=FORMATS, default="png", help="default: png")


def kind_name(text: str) -> tuple[int, str]:
    number, name = text.split("=", 1)
    return int(number), name


def _add_analyses(command: Callable[..., Parser]) -> None:
    own = "the run's own"
    kinds = command("kinds", True, f"{own}; other data is only assigned")
    kinds.add_argument("--count", type=positive, help="how many (default: those stored, or as many as the data shows)")
    kinds.add_argument("--name", nargs="+", action="extend", type=kind_name, metavar="K=NAME", help="as in 0=round")
    kinds.add_argument(
        "--restore", nargs="?", const=1, type=positive, metavar="N", help="go back to the kinds before the last N (1)"
    )
    kinds.add_argument("--out", type=Path, help="a folder (default: RUN/kinds; for other data, one beside that)")

    traits = command("traits", True)
    traits.add_argument("--repeat", action="store_true", help="test them on two runs on halves, which the run keeps")
    traits.add_argument("--out", type=Path, help="a folder (default: RUN/traits)")

    contrast = command("contrast", True, own)
    contrast.add_argument("--by", required=True, metavar="COLUMN", help="of the metadata, or label")
    contrast.add_argument(
        "--unit",
        metavar="COLUMNS",
        help="what was treated independently, as in well or plate,well; or none (default: --groups)",
    )
    contrast.add_argument("--batch", metavar="COLUMNS", help="such as a plate; groups are compared only within one")
    contrast.add_argument("--reference", metavar="GROUP", help="default: one called control, or else the first")
    contrast.add_argument(
        "--dose",
        action=argparse.BooleanOptionalAction,
        help="fit one straight line to the numbers, or take them as names (default: test them as groups, then a trend)",
    )
    contrast.add_argument("--only", metavar="NAMES", help="test only these latents or roles, or kinds for their shares")
    contrast.add_argument("--noun", help="what the sentences call the items, as in cells (default: images)")
    contrast.add_argument("--out", type=Path, help="a folder (default: RUN/contrast)")

    outliers = command("outliers", True, own)
    outliers.add_argument("--out", type=Path, required=True, help="a .csv file; pictures beside it show the worst")

    places = command("map", True, own)
    places.add_argument("--colour", "--color", metavar="COLUMN", help="a column, label, kind, or a latent's name")
    places.add_argument("--out", type=Path, required=True, help="a picture, or coordinates as .csv or .npy")

    for sub in (kinds, contrast, outliers, places):
        size = f"whether size counts (default: {'no' if sub is kinds else 'yes'})"
        sub.add_argument("--size", action=argparse.BooleanOptionalAction, help=size)
        sub.add_argument(
            "--pose", action=argparse.BooleanOptionalAction, help="whether position and angle count (default: no)"
        )

    command("methods", True).add_argument("--out", type=Path, help="a .txt file")
    figures = command("figures", True)
    figures.add_argument("--out", type=Path, help="a folder (default: RUN/figures)")
    for sub in (kinds, traits, contrast, outliers, figures):
        sub.add_argument("--format", choices=FORMATS, default="png", help="of the pictures (default: png)")
