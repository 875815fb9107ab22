"""Observations that are not Gaussian, given a latent value."""
