"""A fitted model: what it holds, the steps that it repeats on new data, and how it is stored."""
