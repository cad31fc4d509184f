# One pull request for each outdated package. A model is called only for an upgrade that breaks the checks.
for_each: |
  npm outdated --json | jq -c 'to_entries[] | {name: .key, latest: .value.latest}'
setup:
  run: npm ci
  network: packages.example.com
  env: [NPM_CONFIG_REGISTRY, NPM_TOKEN]
  inputs: [package.json, package-lock.json]
transform: npm install -- {{ item.name }}@{{ item.latest }}
checks: npm test
run_if: checks_fail
prompt: The package {{ item.name }} has been upgraded. Change the code to work with the new version.
limits: { cost: 2 }
publish:
  pull_request:
    title: Upgrade {{ item.name }} to {{ item.latest }}
