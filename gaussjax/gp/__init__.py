"""Gaussian process models."""
