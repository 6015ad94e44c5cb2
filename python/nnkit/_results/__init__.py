"""Programs, simulations and comparisons, with their tables and plots."""
