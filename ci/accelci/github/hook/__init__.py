"""The job-started hook of an Actions runner. `setup-host` copies its files, and `runners/hooks/` links to them."""
