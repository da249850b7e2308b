"""The user's model as a function of the config's inputs: its arguments, outputs and state."""
