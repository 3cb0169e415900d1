"""Whether each pinned latent follows its parameter on held-out views, and the free latents stay still."""

import torch
from torch import Tensor

from ivae_da.augment.term import MODE_DRAWS
from ivae_da.checks.findings import Check, Line
from ivae_da.checks.subject import Inquiry, Subject
from ivae_da.identify import intervals
from ivae_da.identify.disentanglement import leakage
from ivae_da.identify.pca import SCORED

SECTION = "Pinning, from a held-out item to its view"
FOLLOWS = "follows it"
SLOPES, MAX_LEAKAGE = (0.8, 1.2), 0.1
MAX_STRAY = 0.25  # of the change's mean square
AGREEING = 1 / 12  # of a half turn


def check_pinning(inquiry: Inquiry, check: Check) -> None:
    if not inquiry.subject.trained.pinned:
        return
    subject, items = inquiry.subject, inquiry.items[:SCORED]
    policy, space = subject.pairs.policy, subject.trained.pose
    drawn = policy.draw(len(items))
    # Switches have no latent, so both sides of a pair get the same ones.
    switches = {name: drawn[name] for name in policy.switches}
    clean, views, theta = policy.apply(items, switches), policy.apply(items, drawn), space.of(drawn)
    # A deformation also moves and stretches an item, by an amount that no parameter states.
    posed = policy.apply(items, {name: each for name, each in drawn.items() if name not in ("elastic", MODE_DRAWS)})
    models = {"value": subject.trained, "untrained": subject.untrained}
    poses = {
        name: [model.encode(each, raw=True)[:, model.model.content :] for each in (clean, posed)]
        for name, model in models.items()
    }
    for i, term in enumerate(space.names, space.deformations):
        found = {
            name: (after[:, i] - before[:, i], (space.compose(theta, before) - before)[:, i])
            for name, (before, after) in poses.items()
        }
        line, follows = _angle_line(found) if term == "rotate" and space.is_circular else _slope_line(term, found)
        check.lines.append(line)
        if follows:
            inquiry.evidence.following.add(subject.trained.pinned[term])
    check.lines.append(_leakage_line(subject, clean, views))


def _slope_line(term: str, found: dict[str, tuple[Tensor, Tensor]]) -> tuple[Line, bool]:
    slopes = {name: float(change @ due / (due @ due).clamp_min(1e-12)) for name, (change, due) in found.items()}
    change, due = found["value"]
    is_close = (change - due).square().mean() <= MAX_STRAY * due.square().mean()
    follows = SLOPES[0] <= slopes["value"] <= SLOPES[1] and bool(is_close)
    verdict = FOLLOWS if follows else "does not follow it"
    rest = {"items": len(due), "interval": intervals.of_ratio(change * due, due * due)}
    return Line.scored(f"pinned.{term}", SECTION, f"{term}: slope on its parameter", verdict, slopes, **rest), follows


def _angle_line(found: dict[str, tuple[Tensor, Tensor]]) -> tuple[Line, bool]:
    shares = {
        name: float((((change - due + 1) % 2 - 1).abs() < AGREEING).float().mean())
        for name, (change, due) in found.items()
    }
    follows = shares["value"] >= SLOPES[0]
    verdict = FOLLOWS if follows else "follows it in some items"
    note = "A symmetric item has several right angles, and counts only when it keeps the same one."
    count = len(found["value"][0])
    rest = {"note": note, "items": count, "interval": intervals.of_share(shares["value"], count)}
    return Line.scored("pinned.rotate", SECTION, "rotate: share within 15 degrees", verdict, shares, **rest), follows


def _leakage_line(subject: Subject, clean: Tensor, views: Tensor) -> Line:
    def free(codes: Tensor, name: str) -> Tensor:
        model = {"value": subject.trained, "untrained": subject.untrained}.get(name)
        return codes if model is None else codes[:, torch.tensor([role == "content" for role in model.roles])]

    scores = {
        name: leakage(*(free(encode(each), name) for each in (clean, views)))
        for name, encode in subject.encoders().items()
    }
    verdict = "invariant" if scores["value"] <= MAX_LEAKAGE else "they move with the policy"
    before, after = (free(subject.trained.encode(each), "value") for each in (clean, views))
    interval = intervals.of_ratio((after - before).square().sum(1), 2 * (before - before.mean(0)).square().sum(1))
    rest = {"note": "0 is invariant, and 1 is unrelated.", "items": len(clean), "interval": interval}
    return Line.scored("leakage", SECTION, "leakage into the free latents", verdict, scores, **rest)
