prompt: |
  CI failed. Find the cause from its logs, the code and the latest commits, and see whether an issue knows of it.
  Report what failed, why, and the fix. If the failure comes from chance and not from the code, propose a rerun.
context: [ci, tracker]
sandbox: read-only
limits: { cost: 1, time: 15m }
publish:
  rerun: true
  issue:
    title: CI fails on main
    labels: [ci]
