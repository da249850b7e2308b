"""Spectra, determinants and losses."""

from ...rule import Rule
from .determinant import determinant
from .dft import dft
from .losses import classification_loss
from .stft import stft
from .windows import cosine_window

RULES: tuple[Rule, ...] = (dft, stft, cosine_window, determinant, classification_loss)
