"""What can be computed exactly: oracles, the mean field of a spec, and the conditions of the theorems."""
