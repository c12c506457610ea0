"""Engines compared on one model: the runs, their figures, and what those show."""
