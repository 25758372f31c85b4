"""Operators, projections, distributions and environments that users write in Python."""
