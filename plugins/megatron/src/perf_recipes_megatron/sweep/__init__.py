"""Short jobs that measure several layouts."""
