"""Reading a training log, and judging the run."""
