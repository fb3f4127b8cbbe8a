site_name: jaxops
site_description: TensorFlow's ops and graphs as pure JAX functions, without TensorFlow
site_dir: build/site
use_directory_urls: false # so that the site opens from a folder
strict: true
validation:
  anchors: warn
theme:
  name: readthedocs
  navigation_depth: 2
markdown_extensions:
  - toc: { permalink: true }
hooks:
  - scripts/generate_pages.py
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            heading_level: 3
            show_root_heading: true
            show_source: false
            show_bases: false
            members_order: source
            merge_init_into_class: true
            filters: ["!^_"]
            docstring_section_style: list
            docstring_options: { warnings: false }
nav:
  - Getting started: index.md
  - Concepts: concepts.md
  - Models and checkpoints: models.md
  - Devices: devices.md
  - Performance: performance.md
  - Differences from TensorFlow: differences.md
  - Coming from Rust or tf2jax: coming-from.md
  - API: api.md
  - Ops: ops/index.md
  - Architecture: architecture.md
  - Contributing: CONTRIBUTING.md
  - Changelog: CHANGELOG.md
not_in_nav: /ops/
