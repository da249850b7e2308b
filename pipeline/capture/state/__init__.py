"""State that a model keeps between calls becomes pairs of engine inputs and outputs."""
