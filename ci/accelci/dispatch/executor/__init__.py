"""Carries out the commands of the loop in threads, and reports to it with messages."""
