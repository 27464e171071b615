"""Datasets, their download and matching, and the training patches made from them."""
