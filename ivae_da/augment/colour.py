"""Apply the terms that leave the geometry alone."""

from torch import Tensor

from ivae_da.augment.term import Parameters, Recolour
from ivae_da.augment.terms import terms_among


def recolour(images: Tensor, parameters: Parameters) -> Tensor:
    for term in terms_among(parameters, Recolour):
        images = term.effect(images, parameters[term.name].to(images.dtype).view(-1, 1, 1, 1))
    return images
