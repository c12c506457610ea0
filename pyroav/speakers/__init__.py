"""Conversations: who has the floor, and each person's share of the sound."""
