"""What follows a fit, and fits built on it: choosing k, monitoring, sliding windows, robust and kernel PCA."""
