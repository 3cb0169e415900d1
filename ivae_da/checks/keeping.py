"""The checks that a run keeps: one for each set of data that it was checked on."""

from collections.abc import Iterable

from ivae_da.checks.advice import Adviser
from ivae_da.checks.record import DRAWN, Check
from ivae_da.checks.verdicts import write_trust
from ivae_da.figures import canvas
from ivae_da.files import json_bytes, without_whole_paths
from ivae_da.store import BaseRun
from ivae_da.store.folder import OTHER_CHECK_FILE, OWN_CHECK_FILE


def kept_checks(run: BaseRun) -> dict[str, Check]:
    """Return the run's checks by the fingerprint of their data, with the one on the run's own data last."""
    checks = {}
    for name in run.results.names("check*.json"):
        check = run.results.read(name, Check.from_dict)
        if check:
            checks[check.fingerprint] = check
    if run.record.fingerprint in checks:
        Adviser.of(run).advise(checks[run.record.fingerprint])  # the run or its data may have moved since
    show_names(checks.values(), run)
    return checks


def keep_check(run: BaseRun, check: Check) -> None:
    """Keep a check in place of any earlier one on the same data, and draw its charts in the run folder."""
    _write(run, check)
    folder = run.writable
    if folder:
        ending = _file_name(run, check).removeprefix("check").removesuffix(".json")
        for name, figure in check.figures().items():
            canvas.save(figure, folder.figures / f"{name}{ending}.png")


def drop_scores_of_kinds(checks: Iterable[Check], run: BaseRun) -> None:
    """Take out of the run's checks all that they say of its kinds, once those have been replaced.

    The rest of a check still holds, and its file does not say which kinds it scored, so it is edited in place.
    """
    for check in checks:
        check.lines = [line for line in check.lines if not line.key.startswith("kinds.")]
        check.following = ""
        _write(run, check)


def drop_scores_of_decoder(checks: Iterable[Check], run: BaseRun) -> None:
    """Take out of the run's checks all that they say of its decoder, once that has been trained further or replaced."""
    for check in checks:
        check.lines = [line for line in check.lines if not line.key.startswith(DRAWN)]
        for latent in check.latents:
            latent.drawing = None
        _write(run, check)


def show_names(checks: Iterable[Check], run: BaseRun) -> None:
    """Put the latents' present names into each check's list of latents, and into its summary."""
    names = run.given_names
    for check in checks:
        write_trust(check, run.unchecked_latents)
        for latent in check.latents:
            latent.name = names.get(latent.index)


def _file_name(run: BaseRun, check: Check) -> str:
    if check.fingerprint == run.record.fingerprint:
        return OWN_CHECK_FILE
    return OTHER_CHECK_FILE.format(fingerprint=check.fingerprint)


def _write(run: BaseRun, check: Check) -> None:
    content = check.to_dict()
    if content["summary"]:  # a run folder is passed on, so it names no folder of this machine
        content["summary"]["advice"] = [without_whole_paths(command) for command in content["summary"]["advice"]]
    run.results.write(_file_name(run, check), json_bytes(content))
