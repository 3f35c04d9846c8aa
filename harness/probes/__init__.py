"""The instruments, one to a file."""
