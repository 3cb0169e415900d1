import numpy as np
import pytest
import torch
from scipy.integrate import quad
from scipy.signal import convolve2d
from scipy.stats import norm, uniform

from ivae_da import UserError, moments
from ivae_da.augment.table import neutral_values
from ivae_da.augment.term import Warp
from ivae_da.moments import Policy

POLICIES = [
    "translate=0.15",
    "translate_x=normal(0.02;0.05),hflip=0.3",
    "shear=15",
    "rotate=normal(5;10)",
    "rotate=0/90/180,vflip=0.5",
    "zoom=0.8:1.3",
    "crop=0.5:0.9",
    "paper",
    "affine,bend=0.1,taper=0.3,waist=0.1",
    "elastic=0.08,hflip=0.5",
    "grayscale=0.3",
    "contrast=normal(1;0.2)",
    "jitter=0.4,hue=0.1",
    "blur=0.5",
    "rotate=20,translate=0.1,jitter=0.3,blur=0.3|noise=0.2|none",
]
SAMPLES = 12_000


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("padding", ["zeros", "border"])
def test_the_sparse_matrix_is_the_samplers_warp(seed, padding):
    random = np.random.default_rng(seed)
    height, width = random.integers(8, 20, 2).tolist()
    policy = Policy(
        "flip=0.5,vflip=0.5,crop=0.6:1,zoom=0.3,shear=20,rotate=180,translate=0.3,stretch=0.2,bend=0.2,taper=0.4,waist=0.2"
        ",elastic=0.1",
        padding,
    )
    theta = {name: values.double() for name, values in policy.draw(1, torch.Generator().manual_seed(seed)).items()}
    assert theta.keys() == {*neutral_values(Warp), "elastic_modes"}
    image = torch.rand(1, 1, height, width, dtype=torch.float64)
    matrix = moments.warp_matrix({name: value[0].tolist() for name, value in theta.items()}, height, width, padding)
    assert matrix.is_sparse
    assert matrix.values().numel() <= 4 * height * width
    torch.testing.assert_close(matrix @ image.flatten(), policy.apply(image, theta).flatten())


@pytest.mark.parametrize("text", POLICIES)
def test_moments_agree_with_monte_carlo_over_the_sampler(text):
    image = torch.rand(1, 3, 8, 9, dtype=torch.float64)
    policy = Policy(text, "border" if "crop" in text else "zeros")
    views = policy(image.expand(SAMPLES, -1, -1, -1)).flatten(1)
    mean, variance = moments.mean_and_variance(image, policy, nodes=4096)
    covariance = moments.covariance(image[0], policy, nodes=4096)
    error_of_mean = views.std(0) / SAMPLES**0.5
    assert ((views.mean(0) - mean.flatten()).abs() <= 5 * error_of_mean + 1e-6).all()
    centred = views - mean.flatten()
    sampled_covariance = centred.T @ centred / SAMPLES
    variance_of_products = (centred.T**2 @ centred**2 / SAMPLES - sampled_covariance**2).abs()
    error_of_covariance = (variance_of_products / SAMPLES).sqrt()
    # 6 standard errors, since 23,000 entries are compared.
    assert ((sampled_covariance - covariance).abs() <= 6 * error_of_covariance + 1e-6).all()
    torch.testing.assert_close(variance.flatten(), covariance.diagonal())


@pytest.mark.parametrize(
    ("value", "law", "tolerance"), [("-0.1:0.23", uniform(-1.2, 3.96), 1e-9), ("normal(0;0.1)", norm(0, 1.2), 1e-5)]
)
def test_a_shifts_mean_is_a_convolution(value, law, tolerance):
    image = torch.rand(1, 1, 12, 12, dtype=torch.float64)
    # A shift by t pixels gives the pixel k away the weight 1 - |t - k|. The laws above are in pixels.
    kernel = [
        quad(lambda t, k=k: (1 - abs(t - k)) * law.pdf(t), k - 1, k + 1, points=[k, -1.2, 2.76])[0]
        for k in range(-8, 9)
    ]
    mean = moments.mean_and_variance(image, Policy(f"translate={value}"))[0]
    assert np.abs(mean[0, 0].numpy() - convolve2d(image[0, 0], np.outer(kernel, kernel), "same")).max() < tolerance


def test_a_flip_has_the_moments_of_a_coin():
    image = torch.rand(2, 1, 8, 8, dtype=torch.float64)
    mean, variance = moments.mean_and_variance(image, Policy("hflip=0.25"))
    torch.testing.assert_close(mean, 0.75 * image + 0.25 * image.flip(3))
    torch.testing.assert_close(variance, 0.75 * 0.25 * (image - image.flip(3)) ** 2)


@pytest.mark.parametrize("text", ["paper", "elastic=0.08,hflip=0.3|noise=0.2|none", "blur=0.5", POLICIES[-1]])
@pytest.mark.parametrize("channels", [1, 3])
def test_the_second_moment_is_the_mean_of_each_images_own(text, channels):
    images = torch.rand(3, channels, 8, 9, dtype=torch.float64)
    policy = Policy(text)
    means = moments.mean_and_variance(images, policy, 16)[0].flatten(1)
    per_image = [moments.covariance(image, policy, 16) + mean.outer(mean) for image, mean in zip(images, means)]
    torch.testing.assert_close(moments.second_moment(images, policy, 16), torch.stack(per_image).mean(0))


def test_eigen_images_are_those_of_the_covariance():
    image = torch.rand(1, 14, 14, dtype=torch.float64)
    policy = Policy("rotate=20,zoom=0.1,noise=0.1")
    values, vectors = moments.eigen_images(image, policy, 4)
    expected = torch.linalg.eigh(moments.covariance(image, policy))
    torch.testing.assert_close(values, expected.eigenvalues.flip(0)[:4])
    assert (vectors.flatten(1) @ expected.eigenvectors.flip(1)[:, :4]).diagonal().abs().min() > 0.9999


def test_a_large_image_gets_the_low_rank_form_and_no_dense_covariance():
    image = torch.rand(3, 128, 128)
    policy = Policy("rotate=10")
    with pytest.raises(UserError, match="limit of 8,192"):
        moments.covariance(image, policy)
    with pytest.raises(UserError, match="limit of 268,435,456"):
        moments.eigen_images(image, policy, nodes=10_000)
    assert moments.eigen_images(image, policy, 3, nodes=32)[1].shape == (3, 3, 128, 128)
