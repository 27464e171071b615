"""Training data of the photo model, which is not part of the paper."""
