"""Start the agent on leased devices."""
