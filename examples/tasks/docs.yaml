matrix:
  package: [api, web]
cwd: packages/{{ matrix.package }}
prompt: Compare README.md with the code beside it, and correct what is no longer true. Change nothing else.
changes:
  allow: ["packages/{{ matrix.package }}/README.md"]
limits: { cost: 1 }
publish:
  pull_request:
    title: Correct the README of {{ matrix.package }}
