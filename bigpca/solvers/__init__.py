"""The mathematics, one solver a file. Solvers ask an operator for passes, and know nothing of files or clusters."""
