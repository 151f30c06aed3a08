"""The health of cards: monitoring, the diagnosis of a failure, the fault budget and recovery."""
