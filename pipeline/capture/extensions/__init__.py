"""Code that cannot run here: compiled extensions, what stands in for them, and modes that are meant for a GPU."""
