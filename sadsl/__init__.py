"""A small language for stochastic-approximation algorithms."""
