# `mkdocs serve` shows the manual as a site. The same pages are also read as plain Markdown.
site_name: Wayra
theme:
  name: readthedocs
  highlightjs: false # it would be loaded from the internet
extra_css:
  - site.css
hooks:
  - scripts/manual/mkdocs_hook.py
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
not_in_nav: |
  /repository/

nav:
  - Start:
      - Overview: README.md
      - install.md
      - glossary.md
      - troubleshooting.md
  - Guides:
      - guides/curate-a-crawl.md
      - guides/select-chat-data.md
      - guides/check-answers.md
      - guides/deploy.md
  - Scores:
      - perplexity.md
      - chats.md
      - students.md
      - classify.md
      - zero-shot.md
      - nli.md
      - grounding.md
      - train-checker.md
  - Corpora:
      - files.md
      - cleaning.md
      - signals.md
      - filtering.md
      - scale-out.md
  - Running models:
      - client.md
      - in-process.md
      - models.md
      - engines.md
      - operations.md
      - docker.md
      - tensorrt.md
      - performance.md
  - Reference:
      - reference/python.md
      - reference/commands.md
      - reference/fields.md
      - reference/http.md
      - reference/triton.md
      - reference/metrics.md
      - reference/environment.md
      - reference/limits.md
      - reference/formats.md
  - Project:
      - architecture.md
      - repository/CONTRIBUTING.md
      - repository/CHANGELOG.md
