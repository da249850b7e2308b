"""The `calibration` section."""

from .base import Section


class CalibrationSettings(Section):
    """How low precision is measured and placed."""
