"""Run directories, and the jobs that write them."""
