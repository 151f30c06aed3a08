"""CI for ML projects on self-hosted accelerator machines."""

__version__ = "0.1.0"
