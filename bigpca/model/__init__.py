"""A fitted model: what it holds, how it is stored, and how new data are lined up with it."""
