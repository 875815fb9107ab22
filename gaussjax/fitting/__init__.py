"""Maximising the marginal likelihood of any model."""
