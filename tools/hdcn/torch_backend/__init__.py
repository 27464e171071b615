"""The PyTorch engine: forward pass, trainers and devices. Importing this package does not import PyTorch."""
