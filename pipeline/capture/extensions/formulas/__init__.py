"""What the well-known kernels compute, in operators that run on the CPU and keep sizes dynamic."""
