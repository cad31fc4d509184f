// Secrets that setup writes to files are removed before the agent starts. All other content is preserved.
import { expect, test } from "@jest/globals";
import { runAgentCommand } from "../support/agent-commands.ts";
import { useProjects } from "../support/project.ts";

const createProject = useProjects();

test("a short, placeholder or numeric secret does not alter files that contain it by coincidence", async () => {
  const env = { NPM_TOKEN: "dummy", DB_PASSWORD: "password", PIN_SECRET: "123456" };
  const text = "a dummy password\n0.12345678\n\n";
  const setup = { run: "sed s/^/:/ a.txt | tee ~/state copy; cp .git/config ~/config", env: Object.keys(env) };
  const command = "cat ~/state copy | tr 1 _; cmp .git/config ~/config && test -s .git/config && echo same";
  const run = await runAgentCommand(createProject({ "a.txt": text }), command, { task: { setup }, env });
  expect(run.toolOutput).toContain(`${":a dummy password\n:0._2345678\n:\n".repeat(2)}same\n`);
});

test("a value that the repository contains stays in its files, and is removed where setup saved it", async () => {
  const run = "sed -i s/one/two/ a.txt; cp b.txt ~/b.txt; printf 'a=1\\ntoken=%s\\n\\n' $NPM_TOKEN > ~/.npmrc";
  const files = { "a.txt": "one staging-area\n", "b.txt": "the staging-area\n" };
  const options = { task: { setup: { run, env: "NPM_TOKEN" } }, env: { NPM_TOKEN: "staging-area" } };
  const { toolOutput } = await runAgentCommand(createProject(files), "cat a.txt ~/b.txt ~/.npmrc | tr - _", options);
  expect(toolOutput).toContain("two staging_area\nthe staging_area\na=1\n\nEND");
});

test("a secret is removed from tracked and read-only files, also as base64 or as part of a URL", async () => {
  const run = [
    'echo "$NPM_TOKEN" | tee -a a.txt ~/key; chmod 400 ~/key',
    'git config http.extraheader "$(printf %s "$NPM_TOKEN" | base64)"',
    'echo "$INDEX_URL" | cut -d: -f3 | cut -d@ -f1 > /var/tmp/password',
  ];
  const env = { NPM_TOKEN: "can(ary+to.ken[$0123", INDEX_URL: "https://user:canary-password@example.com" };
  const command = "cat a.txt ~/key /var/tmp/password; git config http.extraheader; stat -c %a ~/key";
  const { toolOutput } = await runAgentCommand(createProject(), command, {
    task: { setup: { run, env: Object.keys(env) } },
    env,
  });
  expect(toolOutput).toBe("Exit code: 0\none\n400\nEND2\n");
});
