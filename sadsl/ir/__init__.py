"""The intermediate representation: a hash-consed scalar graph in index notation."""
