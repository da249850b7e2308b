"""Probes the model, and states what the probes and the guards prove."""
