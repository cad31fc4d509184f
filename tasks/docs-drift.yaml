# yaml-language-server: $schema=../schemas/task.schema.json
# Weekly. Opens a pull request only if a page is outdated.
prompt: |
  Check README.md and the pages in docs/ against the code: commands and flags against src/cli/, keys and defaults
  against src/task/, and the Action's inputs against action.yml. Correct what is false and add what is missing.
  Keep each page's wording and layout. If all is true, change nothing.
checks: git diff --check
changes:
  allow: [README.md, docs]
limits: { time: 20m, cost: 3 }
publish:
  pull_request:
    title: Bring the docs up to date
