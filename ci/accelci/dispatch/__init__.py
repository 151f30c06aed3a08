"""The scheduler, leases, retries, and the loop that owns a run."""
