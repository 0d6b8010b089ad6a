"""The click models."""
