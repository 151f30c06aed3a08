from support.github.fixtures import client, github, job  # noqa: F401
