"""One kernel a file, each beside the PyTorch code that it must equal."""
