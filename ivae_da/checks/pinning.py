"""Whether each pinned latent follows the augmentation's parameter that supervises it, and the content stays still."""

from torch import Tensor

from ivae_da.checks.record import Line
from ivae_da.checks.subject import Evidence, Inquiry, Result, Subject
from ivae_da.identify import intervals
from ivae_da.identify.disentanglement import leakage
from ivae_da.identify.pca import SCORED_ITEMS
from ivae_da.models.latent_model import needs
from ivae_da.models.latents import CONTENT, indices_where
from ivae_da.models.status import Pinning
from ivae_da.models.using import SLOPES, pose_changes, slope_of

SECTION = "Pinning, from a held-out item to its view"
VERDICTS = {
    Pinning.FOLLOWS: "follows it",
    Pinning.FOLLOWS_ON_AVERAGE: "follows it only on average",
    Pinning.DOES_NOT_FOLLOW: "does not follow it",
}
MAX_RELATIVE_ERROR = 0.25  # a latent's mean squared error, as a share of the mean square of the change that was due
MAX_ANGLE_ERROR = 1 / 12  # of a half turn, which is 15 degrees
MIN_SHARE_OF_ANGLES = 0.8  # of the items, whose angle must be that close
MAX_LEAKAGE = 0.1

# How a latent changed from N items to their views (N,), and how it should have (N,): for the model and the baseline.
Changes = dict[str, tuple[Tensor, Tensor]]


@needs("pose")
def check_pinning(inquiry: Inquiry) -> Result:
    """Augment held-out items by known amounts, and compare each pinned latent's change with the change that is due."""
    subject, model = inquiry.subject, inquiry.model
    items = inquiry.items[:SCORED_ITEMS]
    policy = subject.pairs.policy
    drawn = policy.draw(len(items))
    untrained = subject.untrained
    trained_changes = pose_changes(model, items, drawn)
    untrained_changes = pose_changes(untrained, items, drawn)

    lines, pinned = [], {}
    for term in model.space.names:
        changes = {"value": trained_changes[term], "untrained": untrained_changes[term]}
        if term == "rotate" and model.space.is_circular:
            line, pinning = _test_angle(changes)
        else:
            line, pinning = _test_slope(term, changes)
        lines.append(line)
        pinned[model.pinned[term]] = pinning

    without_pose, _ = policy.without_and_with_pose(items, drawn)
    lines.append(_leakage_line(subject, without_pose, policy.apply(items, drawn)))
    return Result(lines, Evidence(pinned=pinned))


def _test_slope(term: str, changes: Changes) -> tuple[Line, Pinning]:
    """Test whether the latent's change has a slope near 1 on the change that is due, and strays little from it."""
    slopes = {name: slope_of(change, due) for name, (change, due) in changes.items()}
    change, due = changes["value"]
    if not SLOPES[0] <= slopes["value"] <= SLOPES[1]:
        pinning = Pinning.DOES_NOT_FOLLOW
    elif (change - due).square().mean() <= MAX_RELATIVE_ERROR * due.square().mean():
        pinning = Pinning.FOLLOWS
    else:
        pinning = Pinning.FOLLOWS_ON_AVERAGE
    line = Line.scored(
        f"pinned.{term}",
        SECTION,
        f"{term}: slope on its parameter",
        VERDICTS[pinning],
        slopes,
        items=len(due),
        interval=intervals.of_ratio(change * due, due * due),
    )
    return line, pinning


def _test_angle(changes: Changes) -> tuple[Line, Pinning]:
    """Test an angle on the full circle, where a slope means nothing, by the share of items in which it is close."""
    shares = {}
    for name, (change, due) in changes.items():
        error = (change - due + 1) % 2 - 1  # in half turns, the shorter way round
        shares[name] = float((error.abs() < MAX_ANGLE_ERROR).float().mean())
    follows = shares["value"] >= MIN_SHARE_OF_ANGLES
    count = len(changes["value"][0])
    line = Line.scored(
        "pinned.rotate",
        SECTION,
        "rotate: share within 15 degrees",
        VERDICTS[Pinning.FOLLOWS] if follows else "follows it in some items",
        shares,
        note="A symmetric item has several correct angles. It counts only if its view is read with the same one.",
        items=count,
        interval=intervals.of_share(shares["value"], count),
    )
    return line, Pinning.FOLLOWS if follows else Pinning.DOES_NOT_FOLLOW


def _leakage_line(subject: Subject, items: Tensor, views: Tensor) -> Line:
    """Score how far the latents of content move between items and their views. All of PCA's components count."""
    columns: dict[str, list[int] | slice] = {
        "value": indices_where(subject.model.latents.role == CONTENT),
        "pca": slice(None),
        "untrained": indices_where(subject.untrained.latents.role == CONTENT),
    }
    codes = {
        name: (encode(items)[:, columns[name]], encode(views)[:, columns[name]])
        for name, encode in subject.encoders().items()
    }
    scores = {name: leakage(before, after) for name, (before, after) in codes.items()}
    before, after = codes["value"]
    moved = (after - before).square().sum(1)
    if_unrelated = 2 * (before - before.mean(0)).square().sum(1)
    return Line.scored(
        "leakage",
        SECTION,
        "leakage into the free latents",
        "invariant" if scores["value"] <= MAX_LEAKAGE else "they move with the policy",
        scores,
        note="At 0 the latents of content ignore the augmentation. At 1 they change as much as between two items.",
        items=len(items),
        interval=intervals.of_ratio(moved, if_unrelated),
    )
