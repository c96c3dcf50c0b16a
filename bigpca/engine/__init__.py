"""Planning and running the passes of a fit or a transform, on threads or on a cluster."""
