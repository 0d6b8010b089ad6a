site_name: manyhot
theme: readthedocs
nav:
  - index.md
  - Guides:
      - input.md
      - encoding.md
      - clicks.md
      - labels.md
      - week.md
      - choosing.md
      - recommending.md
      - serving.md
      - live.md
      - command-line.md
      - cluster.md
      - migrating.md
  - Figures:
      - performance.md
      - quality.md
  - Reference:
      - api.md
      - glossary.md
      - algorithms.md
      - limits.md
      - format.md
      - architecture.md
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [python]
          options:
            inherited_members: true
            merge_init_into_class: true
            show_bases: false
            show_root_heading: true
            show_source: false
            filters: ["!^_"]
            heading_level: 3
            docstring_options:
              warn_missing_types: false
