# `make docs` builds the site. The hook adds the pages outside docs/, so the paths below start at the repository's top.
site_name: accelci
site_dir: site
use_directory_urls: false
hooks: [docs/mkdocs_hook.py]
strict: true
theme:
  name: mkdocs
  highlightjs: false # a reader's browser would fetch it from another site
  navigation_depth: 3
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - Home: README.md
  - Tutorial: docs/tutorial.md
  - How to:
      - docs/daily-use.md
      - docs/bisect.md
      - docs/environments.md
      - docs/github.md
      - docs/other-services.md
      - docs/security.md
      - docs/merge.md
      - docs/metrics.md
      - docs/selection.md
      - docs/migrating.md
      - docs/first-host.md
      - docs/ascend.md
      - docs/cambricon.md
      - docs/shared-host.md
      - docs/fleet.md
      - docs/multi-node.md
      - docs/kubernetes.md
  - Troubleshooting: docs/troubleshooting.md
  - Reference:
      - docs/terms.md
      - docs/workflow.md
      - docs/cli.md
      - docs/suites.md
      - docs/results.md
      - docs/report.md
      - docs/history.md
      - docs/publishing.md
      - docs/vendors.md
      - docs/health.md
      - docs/reliability.md
      - docs/performance.md
      - runners/README.md
      - testsuites/README.md
  - Project: [CHANGELOG.md, CONTRIBUTING.md, ARCHITECTURE.md]
  - 简体中文:
      - 简介: README.zh-CN.md
      - 教程: docs/tutorial.zh-CN.md
