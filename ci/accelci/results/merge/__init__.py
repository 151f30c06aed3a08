"""One run, made of other runs and of other tools' files."""
