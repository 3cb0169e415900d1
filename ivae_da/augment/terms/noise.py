"""Gaussian noise of a given standard deviation. The policy adds it last, from its own generator."""

import math

from ivae_da.augment.term import Term

TERMS = [Term(name="noise", bounds=(0, math.inf), inverse=None)]
