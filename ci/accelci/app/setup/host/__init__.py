"""`accelci setup-host`: what an Actions runner needs on this host, and its hook."""
