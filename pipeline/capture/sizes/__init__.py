"""Arithmetic on sizes, and reasoning about it over the whole profile. Nothing here needs PyTorch."""
