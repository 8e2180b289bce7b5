"""The boundary: files and frames become checked, typed arrays."""
