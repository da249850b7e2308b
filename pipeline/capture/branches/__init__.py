"""Python's branches: the search for the variants that cover the profile, and their joining into one graph."""
