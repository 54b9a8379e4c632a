"""finet beside the usual tools, in the same run. See docs/benchmarks.md."""
