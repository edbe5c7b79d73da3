site_name: pdmbrl
# Plain file names, so that the site also opens from a folder.
use_directory_urls: false

theme:
  name: readthedocs
  # It would come from a CDN. Pygments colours the code when the site is built.
  highlightjs: false
  navigation_depth: 2
extra_css: [style.css]

nav:
  - Home: index.md
  - Learn:
      - Tutorial: tutorial.md
      - Worked examples: examples.md
      - Choosing ε and the unit: choosing-epsilon.md
      - Extending from Python: extending.md
      - Glossary: glossary.md
  - Train:
      - Datasets: datasets.md
      - Columns: columns.md
      - Episodes: episodes.md
      - Tables: tables.md
      - Configuring training: configuration.md
      - Baselines without privacy: baselines.md
      - Saying what must not happen: limits.md
      - Pre-training on what is public: public-data.md
      - Runs and resuming: runs.md
      - The command line and sweeps: sweeps.md
      - Several machines: several-machines.md
      - Evaluating and exporting: export.md
      - Judging a policy from logs: estimates.md
      - The policy as rules: rules.md
      - Made-up logs: made-up-logs.md
      - Comparing runs: comparing.md
  - Preferences:
      - Rewards: rewards.md
      - Text: text.md
  - Privacy:
      - The guarantee: privacy.md
      - The ledger: ledger.md
      - Releases: releases.md
      - Auditing: audit.md
  - Reference:
      - Python API: api.md
      - Results: results.md
      - The benchmark: benchmark.md
      - Performance: performance.md
      - Architecture: architecture.md
      - The method in detail: method.md

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight: {noclasses: true, pygments_style: friendly}
  - pymdownx.superfences
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_if_no_docstring: true
            show_source: false
            show_bases: false
            show_labels: false
            separate_signature: true
            show_signature_annotations: true
            line_length: 80
            members_order: source
            inherited_members: true
            docstring_section_style: list
            docstring_options: {returns_multiple_items: false}
            filters: ["!^_", "!^(require|to_json|from_json)$"]
