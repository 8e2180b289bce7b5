site_name: winnable
site_description: Whom does our action change, and how much is there to win
# The built manual opens from a folder, and fetches nothing.
use_directory_urls: false
theme:
  name: readthedocs
  highlightjs: false
extra_css: [manual.css]

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.snippets:
      check_paths: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_section_style: list
            docstring_options: {warnings: false}
            # Private names, and the hooks by which workflows and clusters drive an estimator.
            filters: ["!^_", "!^(choose|encode|estimate|fit_blocks|fit_experiment|formula|interval_of|keep|outcomes_of|plan|predict_features|predict_quietly|require_.*)$"]
            heading_level: 3
            inherited_members: [coefficients, predict_class_uplift]
            line_length: 100
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_labels: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

nav:
  - Home: index.md
  - Tutorials:
      - With a spreadsheet: start-command-line.md
      - In a notebook: start-python.md
      - From a purchase log to a call list: start-wallets.md
      - A trial report: trial-report.md
      - A campaign with bounces: campaign.md
      - From ideas to calls: ideas.md
      - Coming from other libraries: other-libraries.md
  - Guides:
      - Planning an experiment: planning.md
      - Choosing a method: choosing.md
      - Reading the report: report.md
      - Checks before fitting: checks.md
      - Studies as they are really run: studies.md
      - After "did it work?": questions.md
      - Doses: doses.md
      - Observational data: observational.md
      - Censored outcomes: survival.md
      - Evaluating scores: evaluation.md
      - Decisions: decisions.md
      - Explanations: explanations.md
      - Summing up a purchase log: rollup.md
      - Wallets and their assumptions: wallets.md
      - Databases: databases.md
      - Scoring in SQL: sql.md
      - Serving with MLflow: mlflow.md
      - Large data on one machine: scale.md
      - Large data on Dask: dask.md
      - Troubleshooting: troubleshooting.md
  - Reference:
      - The command line: command-line.md
      - API: api.md
      - What every estimator shares: estimators.md
      - Files: files.md
      - How values are read: values.md
      - The model file: model-file.md
      - Limits: limits.md
      - Glossary: glossary.md
      - Changelog: changelog.md
  - Method:
      - The default model, and boosting: default-model.md
      - The forest: forest.md
      - The tree: trees.md
      - Meta-learners: meta-learners.md
      - The uplift SVM: svm.md
      - Latent targets: latent-targets.md
      - How wallets are estimated: wallet-method.md
      - How a cluster fits a model: dask-method.md
      - Benchmarks: benchmarks.md
      - Architecture: architecture.md
