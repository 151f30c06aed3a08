"""Holds accelci's verdicts against a separate model of the rule in docs/results.md.

The model is `truth`, `histories`, `rule` and `invariants`. Like `scenario` and `generator`, they import nothing of
accelci. `world` and `commands` drive accelci, and `play` compares the two.
"""
