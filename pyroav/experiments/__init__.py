"""Whole experiments: engines compared, systems benchmarked, and the 2004 evaluation."""
