"""Tensors in, tensors out. The only place where CPU and CUDA part ways."""
