prompt: |
  Triage this issue. Look for duplicates, and for the code that it is about, and propose the labels that fit.
  Then write to its reporter, briefly: link any duplicate, and ask for what a maintainer would need to reproduce it.
context: [tracker]
sandbox: read-only
limits: { cost: 0.25, time: 10m }
publish:
  labels: [bug, enhancement, question, duplicate, needs-repro]
