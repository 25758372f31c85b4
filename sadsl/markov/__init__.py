"""Linear algebra of finite Markov chains."""
