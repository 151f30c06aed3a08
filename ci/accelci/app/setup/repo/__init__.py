"""`accelci setup-repo`: a repository's runners, its required status, and what it allows Actions."""
