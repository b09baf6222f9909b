site_name: rolebias
site_description: Measures how a language model's judgment changes with who said something.
strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # web fonts would come from another host
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}
extra_css: [site.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}

nav:
  - Start: index.md
  - probes.md
  - glossary.md
  - Tutorials:
      - tutorials/spreadsheet.md
      - tutorials/gate.md
      - tutorials/nightly.md
  - Guides:
      - guides/sweeps.md
      - guides/models.md
      - guides/input-files.md
      - guides/own-study.md
      - guides/endpoint.md
      - guides/results.md
      - guides/items.md
      - guides/compare.md
      - guides/export.md
      - guides/training.md
      - guides/paper.md
  - Studies:
      - studies/user-assistant.md
      - studies/channels.md
      - studies/deference.md
      - studies/pushback.md
      - studies/self-bias.md
      - studies/self-refinement.md
      - studies/judge.md
      - studies/judge-peers.md
      - studies/actor-observer.md
      - studies/fault-attribution.md
      - studies/sales-arena.md
      - studies/sources.md
  - Operating:
      - operate/clusters.md
      - operate/scheduling.md
      - operate/offline.md
      - operate/monitoring.md
      - operate/storage.md
  - Methods:
      - methods/statistics.md
      - methods/coverage.md
      - methods/forms.md
      - methods/performance.md
      - methods/architecture.md
  - Reference:
      - reference/commands.md
      - reference/settings.md
      - reference/metrics.md
      - reference/tables.md
      - reference/channels.md
