import fs from "node:fs";
import path from "node:path";
import { expect, test } from "@jest/globals";
import { git, readText } from "../support/project.ts";
import { type HostedRepository, useHostedRepositories } from "../support/workflow.ts";

const createHostedProject = useHostedRepositories();
const renderSkill = (text: string) => `---\nname: s\ndescription: BASE-SKILL\n---\n${text}`;

function commitSymlinks({ project, remote }: HostedRepository, links: Record<string, string>) {
  for (const [name, target] of Object.entries(links)) {
    fs.mkdirSync(path.dirname(path.join(project.repo, name)), { recursive: true });
    fs.symlinkSync(target, path.join(project.repo, name));
  }
  git(project.repo, "add", "-A");
  git(project.repo, "commit", "-qm", "Add links");
  git(remote, "fetch", "-q", project.repo, "+HEAD:refs/heads/main");
}

const getTrustedCheckoutPath = (run: { outputs: Record<string, string> }) =>
  path.join(run.outputs["out-dir"]!, "../trusted");

test("loads files from the base through relative paths, globs and symlinks", async () => {
  const createFiles = (side: string) => ({
    "runner.yaml": { context: { agents_file: "etc/all.md", fallback_names: ["RULES"] } },
    "etc/all.md": `${side}-OPERATOR`,
    "real/tasks/é.yaml": { prompt_file: "../../prompts/{{ matrix.n }}.md", matrix: { n: ["one"] }, cwd: "pkg" },
    "prompts/one.md": `${side}-PROMPT`,
    "docs/rules.md": `${side}-RULE`,
    "pkg/RULES": `${side}-INNER`,
    "shared/skills/s/SKILL.md": renderSkill(side),
  });
  const hostedProject = await createHostedProject(createFiles("BASE"));
  commitSymlinks(hostedProject, {
    alias: "real",
    "AGENTS.md": "first",
    first: "docs/rules.md",
    ".agents/skills": "../shared/skills",
  });
  const inputs = { tasks: "../alias/**/*.yaml", "working-directory": "docs", config: "../runner.yaml" };
  const run = await hostedProject.runAction(hostedProject.pushPullRequest(createFiles("HEAD")), inputs);

  expect(run.requestBodies).toMatch(/BASE-OPERATOR.*BASE-RULE.*BASE-INNER.*BASE-SKILL.*BASE-PROMPT/);
  expect(run.requestBodies).not.toContain("HEAD-");
});

test("without symlinks, checks out only the instructions and the directories that the inputs reference", async () => {
  const createFiles = (side: string) => ({
    "runner.yaml": { context: { agents_file: "all.md", fallback_names: ["RULES"] } },
    "all.md": `${side}-OPERATOR`,
    "tasks/deep/é.yaml": { prompt_file: "one.md", cwd: "pkg" },
    "tasks/deep/one.md": `${side}-PROMPT`,
    "AGENTS.md": `${side}-RULE`,
    "pkg/RULES": `${side}-INNER`,
    ".agents/skills/s/SKILL.md": renderSkill(side),
    "prompts/unused.md": side,
    "pkg/unused.md": side,
  });
  const hostedProject = await createHostedProject(createFiles("BASE"));
  const run = await hostedProject.runAction(hostedProject.pushPullRequest(createFiles("HEAD")), {
    tasks: "tasks/**/*.yaml",
  });

  expect(run.requestBodies).toMatch(/BASE-OPERATOR.*BASE-RULE.*BASE-INNER.*BASE-SKILL.*BASE-PROMPT/);
  expect(run.requestBodies).not.toContain("HEAD-");
  expect(
    fs.readdirSync(getTrustedCheckoutPath(run), { recursive: true }).filter((file) => file.includes("unused")),
  ).toEqual([]);
});

test.each([
  ["a task", { "tasks/job.yaml": { prompt_file: "../far/p.md" } }],
  ["the config", { "tasks/job.yaml": { prompt: "Look." }, "runner.yaml": { context: { agents_file: "far/p.md" } } }],
])("a file that %s references in another directory comes from the base", async (_name, files) => {
  const hostedProject = await createHostedProject({ ...files, "far/p.md": "BASE-TEXT" });
  const run = await hostedProject.runAction(hostedProject.pushPullRequest({ "far/p.md": "HEAD-TEXT" }), {
    tasks: "tasks",
  });
  expect(run.requestBodies).toContain("BASE-TEXT");
  expect(run.requestBodies).not.toContain("HEAD-");
});

test("instructions behind a symlink come from the base", async () => {
  const hostedProject = await createHostedProject({ "docs/rules.md": "BASE-RULE" });
  commitSymlinks(hostedProject, { "AGENTS.md": "docs/rules.md" });
  const run = await hostedProject.runAction(hostedProject.pushPullRequest({ "docs/rules.md": "HEAD-RULE" }), {
    prompt: "Look.",
  });
  expect(run.requestBodies).toContain("BASE-RULE");
  expect(run.requestBodies).not.toContain("HEAD-");
});

test("a review's CLAUDE.md, imports, skills and directory instructions come from a partial checkout of the base", async () => {
  const createFiles = (side: string) => ({
    "CLAUDE.md": "@docs/first.md @docs/added.md",
    "docs/first.md": `${side}-FIRST @../linked/second.md`,
    "shared/second.md": `${side}-SECOND`,
    ".claude/skills/s/SKILL.md": `---\ndescription: ${side}-SKILL\n---\n`,
    "pkg/AGENTS.md": `${side}-INNER @rules.md`,
    "pkg/rules.md": `${side}-RULE`,
    "docs/unused.md": side,
  });
  const hostedProject = await createHostedProject({ ...createFiles("BASE"), "job.yaml": { review: true } });
  commitSymlinks(hostedProject, { linked: "shared" });
  const event = hostedProject.pushPullRequest({ ...createFiles("HEAD"), "docs/added.md": "HEAD-ADDED" });
  const run = await hostedProject.runAction(
    event,
    { tasks: "job.yaml" },
    { script: [{ outputText: '{"summary":"Fine.","findings":[]}' }] },
  );

  const outsideDiff = run.requestBodies.replaceAll(/<untrusted_change.*?<\/untrusted_change/gs, "");
  expect(outsideDiff).toMatch(/BASE-SECOND.*BASE-FIRST.*BASE-SKILL.*BASE-RULE.*BASE-INNER/);
  expect(outsideDiff).not.toContain("HEAD-");
  expect(fs.existsSync(path.join(getTrustedCheckoutPath(run), "docs/unused.md"))).toBe(false);
});

test("rejects a symlink in the base that points outside the repository", async () => {
  const hostedProject = await createHostedProject({ "job.yaml": { prompt_file: "d/p.md" }, "b.txt": "b" });
  fs.writeFileSync(path.join(hostedProject.project.root, "p.md"), "HOST");
  commitSymlinks(hostedProject, { d: hostedProject.project.root });
  const run = await hostedProject.runAction(hostedProject.pushPullRequest({ "b.txt": "c" }), { tasks: "job.yaml" });
  expect(run).toMatchObject({ code: 2, requests: [] });
  expect(run.log).toContain("symlink points outside the repository");
});

test("checks out the base's files that a skill references outside its directory", async () => {
  const hostedProject = await createHostedProject({
    ".agents/skills/s/SKILL.md": renderSkill("See ../../../b.txt"),
    "b.txt": "BASE",
  });
  const run = await hostedProject.runAction(hostedProject.pushPullRequest({ "b.txt": "HEAD" }), { prompt: "Look." });
  expect(readText(getTrustedCheckoutPath(run), "b.txt")).toBe("BASE");
});

test("an MCP server that receives a secret runs from a full checkout of the base", async () => {
  const mcp_servers = { s: { command: "node", args: ["bin/server.cjs"], env: ["DOCS_TOKEN"] } };
  const hostedProject = await createHostedProject({
    "job.yaml": { prompt: "Look.", mcp_servers },
    "bin/server.cjs": readText("test/support/mcp-server.cjs"),
  });
  const event = hostedProject.pushPullRequest({ "bin/server.cjs": "process.exit(1)" });
  const run = await hostedProject.runAction(
    event,
    { tasks: "job.yaml" },
    { env: { DOCS_TOKEN: "made-up-0123456789" } },
  );
  expect(run.code).toBe(0);
  expect(run.requestBodies).toContain("mcp__s__act");
});

test("the policy in the base's runner.yaml applies when `config` names another file", async () => {
  const hostedProject = await createHostedProject({
    "runner.yaml": { policy: { commands: { deny: ["touch"] } } },
    "ci/provider.yaml": {},
  });
  const inputs = { prompt: "Create b.txt.", config: "ci/provider.yaml" };
  const run = await hostedProject.runAction(hostedProject.pushPullRequest({ "runner.yaml": {} }), inputs, {
    script: [{ shell: "touch b.txt" }],
  });
  expect(run.requestBodies).toContain("matches the rule `touch` of policy.commands.deny");
});
