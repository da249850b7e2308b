"""Finds where an engine goes wrong on the GPU, and changes its graph there until it is right."""
