# Collectives between real processes, at widths 1, 2 and 4. It needs Python 3.8+ and pytest, and no framework.
kind: pytest
timeout: 2m
