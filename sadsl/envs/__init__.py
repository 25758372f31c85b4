"""Finite MDPs: built-in problems, importers and optimal control."""
