"""Splitting data, evaluating models and tuning them."""
