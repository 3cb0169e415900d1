"""The table of checks. Each is a module with `applies(inquiry)`, what it needs, and `add(inquiry, check)`."""

from ivae_da.checks import comparisons, conditions, disentanglement, factors, latents, pinning, reconstruction, truth
from ivae_da.checks.findings import Check
from ivae_da.checks.subject import Inquiry
from ivae_da.identify.agreement import MIN_ROWS
from ivae_da.seeding import seeded

CHECKS = [conditions, reconstruction, latents, pinning, disentanglement, factors, comparisons, truth]


def run_checks(inquiry: Inquiry) -> Check:
    data = inquiry.subject.data
    check = Check(fingerprint=data.fingerprint, data=data.name)
    with seeded(0):
        for module in CHECKS:
            if module.applies(inquiry):
                module.add(inquiry, check)
    if len(inquiry.rows) < MIN_ROWS:
        check.conclusion += " Too few items are held out to compare latents."
    return check
