"""The experiment notebooks, which `finet reproduce` runs in order."""
