"""Kendryte's nncase: running it, and the kmodels that it makes."""
