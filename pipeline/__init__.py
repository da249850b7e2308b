"""The stages and what they share. Private: programs use the names that `pth2trt` exports."""

from pathlib import Path

OWN_CODE = Path(__file__).resolve().parent
