"""The table of checks. Each is a module with `applies(inquiry)`, what it needs, and `add(inquiry, check)`."""

import warnings

from ivae_da.checks import (
    comparisons,
    conditions,
    disentanglement,
    factors,
    health,
    latents,
    pinning,
    reconstruction,
    separation,
    truth,
)
from ivae_da.checks.findings import Check
from ivae_da.checks.merging import keep_earlier
from ivae_da.checks.subject import Inquiry
from ivae_da.checks.trust import settle
from ivae_da.identify.agreement import MIN_ROWS
from ivae_da.seeding import seeded

CHECKS = [
    conditions,
    reconstruction,
    latents,
    health,
    separation,
    pinning,
    disentanglement,
    factors,
    comparisons,
    truth,
]


def run_checks(inquiry: Inquiry) -> Check:
    data = inquiry.subject.data
    check = Check(fingerprint=data.fingerprint, data=data.name)
    with seeded(0), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "a latent is constant")  # its status says so
        for module in CHECKS:
            if module.applies(inquiry):
                module.add(inquiry, check)
    if len(inquiry.rows) < MIN_ROWS:
        check.conclusion += " Too few items are held out to compare latents."
    if inquiry.earlier:
        keep_earlier(check, inquiry.earlier)
    settle(check)
    return check
