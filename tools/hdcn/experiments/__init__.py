"""Complete experiments: the demo, ablations, comparison figures and the reproduction report."""
