"""Scoring: datasets, methods and protocols, and the tables that compare them."""
