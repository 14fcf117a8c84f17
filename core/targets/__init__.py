"""Where kernels run: the CPU's and CUDA's loops, machines and memory."""
