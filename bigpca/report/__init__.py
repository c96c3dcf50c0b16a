"""A fit as HTML: the report of a folder of results, and the summary that a notebook shows."""
