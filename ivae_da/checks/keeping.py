"""The checks that a run keeps in its folder."""

import json
from collections.abc import Iterable

from ivae_da.checks.advice import Adviser
from ivae_da.checks.record import Check
from ivae_da.checks.verdicts import summarise
from ivae_da.files import json_bytes, without_whole_paths
from ivae_da.store import BaseRun
from ivae_da.store.migrations import migrate_check
from ivae_da.store.record import RunRecord


def check_files(checks: Iterable[Check], record: RunRecord) -> dict[str, bytes]:
    """A check on other data than the run's own gets a file of its own. Advice is stored without whole paths."""
    files = {}
    for check in checks:
        content, is_own = check.to_dict(), check.fingerprint == record.fingerprint
        if content["summary"]:
            content["summary"]["advice"] = list(map(without_whole_paths, content["summary"]["advice"]))
        files["check.json" if is_own else f"check-{check.fingerprint[:12]}.json"] = json_bytes(content)
    return files


def kept_checks(run: BaseRun) -> dict[str, Check]:
    """By the fingerprint of their data, with the one on the run's own data last."""

    def parse(content: bytes) -> Check:
        return Check.from_dict(migrate_check(json.loads(content), run.model))

    found = [run.kept(name, parse) for name in run.files if name.startswith("check")]
    checks = {check.fingerprint: check for check in found if check}
    if own := checks.get(run.record.fingerprint):  # the run or its data may have moved since
        Adviser.of(run).advise(own)
    show_names(checks.values(), run)
    return checks


def show_names(checks: Iterable[Check], run: BaseRun) -> None:
    """In the list of latents, and in the summary."""
    names = run.given_names
    for check in checks:
        summarise(check, run.unchecked_latents)
        for latent in check.latents:
            latent.name = names.get(latent.index)
