"""Recipes: every hyperparameter of a training run. The values are in the TOML files of this directory."""
