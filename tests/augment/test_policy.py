from collections import Counter

import numpy as np
import pytest
import torch
from torchvision.transforms import InterpolationMode
from torchvision.transforms import functional as reference

from ivae_da import Policy, UserError
from ivae_da.augment import table
from ivae_da.identify import image_factors

TERMS = sorted({*(term.name for term in table.TERMS), *table.SHORTHANDS})


def dot(row, column, height=21, width=31):
    """Return a batch of one black image with one white pixel."""
    image = torch.zeros(1, 1, height, width)
    image[0, 0, row, column] = 1
    return image


def centroid(images):
    """Return the row and the column of the centre of each image's ink."""
    factors = image_factors(images)
    return np.stack([factors["y position"], factors["x position"]], 1)


@pytest.mark.parametrize(
    ("text", "place"),
    [
        (f"translate_x={0.5 / 31}:{0.5 / 31}", (10, 19.5)),
        (f"translate_y={-1.25 / 21}:{-1.25 / 21}", (8.75, 19)),
        ("rotate=90:90", (6, 15)),  # from the right to the top is anticlockwise
        ("zoom=2:2", (10, 23)),
        ("crop=1,hflip=1", (10, 11)),
        ("shear_y=45:45", (6, 19)),
        (f"translate_x={2 / 31}:{2 / 31},rotate=90:90,zoom=2:2,flip=1", (18, 17)),
    ],
)
def test_a_point_lands_where_the_docs_say(text, place):
    assert centroid(Policy(text)(dot(10, 19)))[0] == pytest.approx(place, abs=1e-4)


@pytest.mark.parametrize("seed", range(5))
def test_rotation_equals_torchvisions(seed):
    random = np.random.default_rng(seed)
    images = torch.rand(2, 3, *random.integers(8, 30, 2))
    angle = random.uniform(-180, 180)
    expected = reference.rotate(images, angle, InterpolationMode.BILINEAR)
    torch.testing.assert_close(Policy(f"rotate={angle}:{angle}")(images), expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("text", "function"),
    [
        ("brightness=0.6:0.6", lambda x: reference.adjust_brightness(x, 0.6)),
        ("contrast=0.6:0.6", lambda x: reference.adjust_contrast(x, 0.6)),
        ("saturation=0.6:0.6", lambda x: reference.adjust_saturation(x, 0.6)),
        ("grayscale=1", lambda x: reference.rgb_to_grayscale(x, 3)),
        ("blur=1", lambda x: reference.gaussian_blur(x, 5, 1.0)),
        (f"hue={1 / 3}:{1 / 3}", lambda x: reference.adjust_hue(x, 1 / 3)),
        ("vflip=1", reference.vflip),
        ("none", lambda x: x),
    ],
)
def test_other_terms_equal_torchvisions(text, function):
    images = torch.rand(2, 3, 9, 12)
    torch.testing.assert_close(Policy(text)(images), function(images), atol=2e-4, rtol=0)


def test_each_image_gets_its_own_draw():
    places = centroid(Policy("translate=0.1")(dot(10, 15).expand(200, -1, -1, -1)))
    assert places.std(0) == pytest.approx(np.array([2.1, 3.1]) / 3**0.5, rel=0.15)


def test_the_paper_policy_uses_its_seven_alternatives_equally_within_its_ranges():
    drawn = Policy("paper").draw(14_000)
    is_used = torch.stack([drawn["translate_x"] != 0, drawn["rotate"] != 0, drawn["zoom"] != 1], 1)
    combinations = Counter(map(tuple, is_used.tolist()))
    assert (False, False, False) not in combinations
    assert list(combinations.values()) == pytest.approx([2000] * 7, rel=0.1)
    for name, ends in {"translate_y": (-0.1, 0.1), "rotate": (0, 5), "zoom": (0.8, 1.25)}.items():
        assert (drawn[name].min(), drawn[name].max()) == pytest.approx(ends, abs=0.005)


@pytest.mark.parametrize(
    ("value", "mean", "variance"),
    [("2:8", 5, 3), ("3", 0, 3), ("normal(1;2)", 1, 4), ("0/3/6", 3, 6), (" -2 : -2 ", -2, 0)],
)
def test_values_have_their_distributions(value, mean, variance):
    drawn = Policy(f"rotate={value}").draw(50_000)["rotate"]
    assert (drawn.mean(), drawn.var()) == pytest.approx((mean, variance), abs=0.08)


def test_a_crop_stays_inside_the_image():
    assert Policy("crop=0.3:0.9")(torch.ones(200, 1, 12, 16))[..., 2:-2, 2:-2].min() > 0.999


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "unknown term ''"),
        ("spin=3", "unknown term 'spin'"),
        ("rotate", "'' is not a number"),
        ("rotate=5:1", "is an empty range"),
        ("zoom=-1:2", "must stay within 0.01 to 100"),
        ("flip=2", "takes a probability"),
        ("rotate=nan", "'nan' is not a number"),
        ("rotate=1,rotate=2", "rotate is given twice"),
        ("paper,", "unknown term 'paper'"),
    ],
)
def test_a_bad_policy_is_explained(text, cause):
    with pytest.raises(UserError, match=f"{cause}.*Write paper, affine, none, or terms"):
        Policy(text)


def test_random_text_is_refused_or_gives_finite_views():
    random = np.random.default_rng(0)
    accepted = 0
    values = ["0.1", "0.5:0.9", "0.2/0.4", "normal(0.5;0.05)", "1e9", "-1", "", ":", "normal(", "inf", "=", "0"]
    for _ in range(500):
        terms = [f"{random.choice(TERMS)}={random.choice(values)}" for _ in range(2)]
        text = random.choice([",", "|"]).join(terms)
        try:
            policy = Policy(text)
        except UserError:
            continue
        accepted += 1
        assert policy(torch.rand(3, 3, 8, 9)).isfinite().all(), text
    assert 20 < accepted < 480


@pytest.mark.parametrize("term", ["brightness", "contrast", "saturation"])
def test_a_factor_written_as_one_number_stops_at_zero(term):
    drawn = Policy(f"{term}=1.5").draw(5000)[term]
    assert 0 <= drawn.min() < 0.01
    assert 2.49 < drawn.max() <= 2.5


def test_normal_draws_need_no_operation_that_mps_lacks(monkeypatch):
    levels = torch.linspace(0.001, 0.999, 99)
    expected = 2 + 3 * torch.special.ndtri(levels)
    monkeypatch.delattr(torch.special, "ndtri")
    distribution = Policy("rotate=normal(2;3)").recipes[0]["rotate"]
    torch.testing.assert_close(distribution.quantile(levels), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("term", "moved"),
    [
        ("stretch_x=1.5:1.5", (15, -10)),
        ("stretch_y=1.5:1.5", (10, -15)),
        ("bend=0.2:0.2", (12.5, -10)),  # 0.2 * 50 * (10 / 20)^2
        ("taper=0.4:0.4", (10 * np.exp(0.2), -10)),
        ("waist=0.1:0.1", (10, 20 * (-0.5 + 0.2) / (1 - 0.1))),
    ],
)
def test_stretches_and_curved_warps_move_a_point_as_documented(term, moved):
    y, x = torch.meshgrid(torch.arange(40) - 19.5, torch.arange(50) - 24.5, indexing="ij")
    blob = torch.exp(-((x - 10) ** 2 + (y + 10) ** 2) / 2)  # at x = 10 and y = -10 from the centre
    view = Policy(term)(blob[None, None])[0, 0]
    assert [float((view * axis).sum() / view.sum()) for axis in (x, y)] == pytest.approx(moved, abs=0.15)
