"""A hook of MkDocs. The site has the repository's layout, so a link works there as it does in a checkout."""

from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

REPOSITORY = Path(__file__).parents[1]
PUBLISHED = (
    *("*.md", "LICENSE", "action.yml", "docs/*.md", "docs/*.json", "docs/images/*"),
    *("runners/**/*", "workflows/**/*", "testsuites/README.md"),
    *("ci/accelci/causes.py", "ci/accelci/vendors/base.py"),
)


def on_files(files: Files, config: MkDocsConfig) -> Files:
    theme = [file for file in files if file.src_dir != config.docs_dir]
    paths = [path.relative_to(REPOSITORY) for glob in PUBLISHED for path in REPOSITORY.glob(glob) if path.is_file()]
    ours = [File(str(path), str(REPOSITORY), config.site_dir, config.use_directory_urls) for path in paths]
    return Files([*theme, *ours])
