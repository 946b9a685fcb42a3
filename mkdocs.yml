site_name: worstgroup
site_description: Find the groups a classifier fails on, repair it in seconds, and learn whether that helped.
use_directory_urls: false # so that the built site can be read from a folder

# The site loads nothing from other hosts. Web fonts, a repo_url and Mermaid diagrams each would.
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate

nav:
  - index.md
  - Guides:
      - guide-risk-model.md
      - guide-network.md
      - guide-moderation.md
      - guide-research.md
  - Measure:
      - audit.md
      - discovery.md
      - label.md
      - label-rows.md
      - proxy.md
      - identities.md
  - Repair:
      - repair.md
      - goals.md
      - review.md
      - multilabel.md
      - report.md
  - Connect your model and data:
      - models.md
      - scikit-learn.md
      - judges.md
      - embed.md
      - train.md
      - large-tables.md
  - Release:
      - export.md
      - accounting.md
      - monitor.md
  - Research:
      - compare.md
      - own-method.md
      - methods.md
      - auto.md
      - benchmarks.md
      - papers.md
      - scale.md
      - clusters.md
  - Look up:
      - reference.md
      - api.md
      - formats.md
      - architecture.md

# With --strict, these warnings fail the build.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 3
            inherited_members: true
            members_order: source
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
