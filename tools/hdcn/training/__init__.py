"""Training: `train.py` is the API, `runner.py` sets up a run, and `loop.py` is the training loop."""
