# yaml-language-server: $schema=../schemas/task.schema.json
# Monthly. One read-only audit for each module that handles untrusted input.
prompt: |
  Read docs/security.md, then audit src/{{ matrix.part.name }}/, which handles {{ matrix.part.input }}.
  Report each place where the code breaks a promise of that page: the file and line, an input that shows it, and the
  smallest fix. Report only what you have traced through the code. If you find nothing, say what you checked.
matrix:
  part:
    - { name: sandbox, input: the commands that a model writes }
    - { name: github, input: text from pull requests and saved output }
sandbox: read-only
effort: high
limits: { time: 20m, cost: 3 }
