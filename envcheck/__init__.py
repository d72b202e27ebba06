"""Check that the driver, CUDA, cuDNN and the framework build fit together."""
