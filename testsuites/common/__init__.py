"""What the framework suites share. Each reaches it through a link named `common` in its own folder."""
