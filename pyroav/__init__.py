"""Probabilistic audio-visual speech models."""
