"""The config file: YAML in, a frozen and checked `Config` out."""

from .reading import Config, load_config
from .top_level import PRECISIONS, Precision

__all__ = ["PRECISIONS", "Config", "Precision", "load_config"]
