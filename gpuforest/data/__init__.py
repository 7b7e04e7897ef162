"""Input tables, targets, bin edges and bootstrap samples."""
