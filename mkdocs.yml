site_name: gaussjax
site_dir: build/site
use_directory_urls: false
theme:
  name: material
  font: false
nav:
  - Home: index.md
  - rules.md
  - multivariate-normals.md
  - exponential-families.md
  - gaussian-processes.md
  - fitting.md
  - non-gaussian-likelihoods.md
  - state-space-models.md
  - linear-and-mixed-models.md
  - scale.md
  - adapters.md
  - coming-from.md
  - prml.md
  - numerics.md
  - benchmarks.md
  - architecture.md
  - reference.md
markdown_extensions: [pymdownx.superfences]
hooks: [docs/render_math.py]
exclude_docs: "*.py"
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [docs/fence_examples.py]
            docstring_options: {warnings: false}  # Constructors are generated, so it sees no signature.
            filters: ["!^_", "^__call__$"]
            show_bases: false
            show_root_heading: true
            show_source: false
