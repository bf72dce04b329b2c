# The manual's site, which `make docs` builds with Zensical.
site_name: proveout

theme:
  # Its default fonts would come from another host.
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
extra_css: [site.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

nav:
  - Start: index.md
  - Guide:
      - guide/tutorial.md
      - guide/evals.md
      - guide/agents.md
      - guide/sandboxes.md
      - guide/judge.md
      - guide/results.md
  - Reference:
      - reference/python.md
      - reference/cli.md
      - reference/configuration.md
      - reference/evals.md
      - reference/checks.md
      - reference/agents.md
      - reference/requests.md
      - reference/sandboxes.md
      - reference/runs.md
      - reference/statistics.md
      - reference/json.md
      - reference/errors.md
      - reference/limits.md
      - reference/grpc.md
  - Operations:
      - operations/stores.md
      - operations/services.md
      - operations/kubernetes.md
      - operations/security.md
  - The project:
      - status.md
      - benchmarks.md
      - architecture.md
