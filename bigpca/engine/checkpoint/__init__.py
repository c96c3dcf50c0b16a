"""Saving the progress of a fit, and resuming it."""
