"""Random draws: each becomes an input of the engine, or its mean."""
