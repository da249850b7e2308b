"""The config file: YAML in, a frozen and checked `Config` out."""

from .base import PRECISIONS, Precision
from .reading import Config, load_config

__all__ = ["PRECISIONS", "Config", "Precision", "load_config"]
