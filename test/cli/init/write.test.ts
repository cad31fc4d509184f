import { expect, test } from "@jest/globals";
import { parse } from "yaml";
import { formatExclusions } from "../../../src/cli/init/summary.ts";
import { renderMissingSteps, writeStarterFiles } from "../../../src/cli/init/write.ts";
import { CLI, type Files, readText, writeFiles } from "../../support/project.ts";
import { CHECKOUT, createJobWorkflow, createWorkflow, node, toExpression, toSteps, usePlans } from "./support.ts";

const { planSettings } = usePlans();

function writeFilesFor(files: Files, homeFiles: Files = {}, options = {}) {
  const { plan, settings, repository } = planSettings(files, homeFiles);
  writeStarterFiles(repository.cwd, plan, settings, options);
  const workflowText = readText(repository.cwd, ".github/workflows/runner.yml");
  return { ...repository, workflowText, workflow: parse(workflowText) };
}

test("a task with only a prompt inherits CI's values verbatim", async () => {
  const command = `npm test -- -t 'a: [b]' "*" @c`;
  const excluded = { uses: "acme/a\u2028checks: [x]\r\nb: 1@v1" };
  const { cwd, load } = writeFilesFor({
    ...node,
    ...createJobWorkflow({ run: command, env: { MODE: "yes: no" } }, excluded),
  });
  writeFiles(cwd, { "other.yaml": "prompt: x" });
  expect(await load(["other.yaml"])).toMatchObject([
    { checks: [command], sandbox: { env: ["CI=true", "MODE=yes: no"] } },
  ]);
});

test("if an existing config has no checks, the starter task gets them", async () => {
  const { load } = writeFilesFor({ ...node, "runner.yaml": "policy: {}" }, {}, { isInTask: true });
  expect(await load()).toMatchObject([{ checks: ["npm test"], setup: { run: ["npm install --no-package-lock"] } }]);
});

test("the workflow matches the nightly example, and passes a secret mirror URL", () => {
  const version = { uses: "actions/setup-node@v4", with: { "node-version": "20.10" } };
  const { workflow } = writeFilesFor(
    { ...node, ...createJobWorkflow(version, "npm test") },
    { ".npmrc": "registry=https://a:b@m.example/" },
  );
  const example = parse(readText(CLI, "../../examples/nightly.yml"));
  const [checkout, { uses, with: inputs }] = example.jobs.tasks.steps;
  expect(workflow).toMatchObject({ on: example.on, permissions: example.permissions });
  expect(workflow.jobs.tasks.steps).toEqual([
    checkout,
    { uses: "actions/setup-node@v7", with: { "node-version": "20.10" } },
    {
      uses,
      env: { npm_config_registry: toExpression("secrets.NPM_CONFIG_REGISTRY") },
      with: { tasks: "tasks/fix-tests.yaml", "openai-api-key": inputs["openai-api-key"] },
    },
  ]);
});

test("the workflow gets the services and tools of the jobs that have checks", async () => {
  const services = { db: { image: "postgres:17", env: { POSTGRES_PASSWORD: "test" }, ports: ["5432/tcp"] } };
  const run = `./test ${toExpression("job.services.db.ports[5432]")}`;
  const jobs = {
    unit: {
      services,
      steps: toSteps({ uses: "acme/setup-tool@v2", with: { version: "3" } }, "sudo apt-get install a", run),
    },
    docs: { steps: toSteps("sudo apt-get install b", "npm publish") },
  };
  const { workflow, load } = writeFilesFor(createWorkflow(jobs));
  expect(workflow.jobs.tasks.services).toEqual({ db: { ...services.db, ports: ["5432:5432"] } });
  expect(workflow.jobs.tasks.steps.slice(1, -1)).toEqual([
    { uses: "acme/setup-tool@v2", with: { version: "3" } },
    { run: "sudo apt-get install a" },
  ]);
  expect(await load()).toMatchObject([{ sandbox: { services: [5432] }, checks: ["./test 5432"] }]);
});

test("the workflow checks out submodules if CI does", () => {
  const checkout = { uses: "actions/checkout@v4", with: { submodules: "recursive", ref: "other" } };
  const { workflow } = writeFilesFor(createJobWorkflow(checkout, "./test"));
  expect(workflow.jobs.tasks.steps[0].with).toEqual({ "persist-credentials": false, submodules: "recursive" });
});

test("no expression from the repository reaches the workflow", () => {
  const expression = toExpression("github.event.pull_request.title");
  const steps = toSteps(
    { uses: "acme/setup-tool@v2", with: { a: expression, [expression]: "b" } },
    { uses: "actions/setup-node@v4", with: { "node-version": expression } },
    { uses: "golangci/golangci-lint-action@v9", with: { version: expression } },
    { run: "sudo ./install $A", env: { A: expression } },
    { run: "sudo ./install", "working-directory": expression },
    `# ${expression}\ncurl -O https://a.example/a\nchmod +x a`,
    `cd ${expression}\nsudo ./install`,
    `sudo ./install ${toExpression("'${{'")} github.event.pull_request.title }}`,
    "npm test",
  );
  const services = {
    a: { image: "redis", options: expression, env: { A: expression, [expression]: "b" } },
    b: { image: expression },
  };
  const { workflowText } = writeFilesFor({ ...node, ...createWorkflow({ main: { services, steps } }) });
  expect(workflowText.match(/\$\{\{.*/g)).toEqual([toExpression("secrets.OPENAI_API_KEY")]);
});

test("no expression from another CI system reaches the workflow", () => {
  const install = { command: "sudo ./install $A", environment: { A: toExpression("secrets.A") } };
  const config = { jobs: { unit: { steps: [{ run: install }, { run: "./test" }] } } };
  expect(writeFilesFor({ ".circleci/config.yml": config }).workflowText).not.toContain("secrets.A");
});

test("the steps that can reject a patch are listed first, and installs are not listed", () => {
  const lint = `./lint ${toExpression("format('{0}', github.base_ref)")}`;
  const macInstall = { run: "brew install a", if: "runner.os == 'macOS'" };
  const jobs = {
    unit: { steps: toSteps(CHECKOUT, macInstall, "echo start", "./test", "codecov", lint) },
    done: { steps: toSteps(`jq -e . <<< '${toExpression("toJson(needs)")}'`) },
  };
  expect(formatExclusions(planSettings(createWorkflow(jobs)).plan)).toEqual([
    "Left out, although CI can reject a verified patch for them:",
    "  It needs a value that only a CI run has. Add it to `checks` with a fixed value.",
    `    - ${lint}  (ci.yml: unit)`,
    "Left out, because they add no check:",
    "  Does not check out the code: ci.yml: done",
    "  Only prints: `echo start`",
    "  Uploads, releases or deploys: `codecov`",
  ]);
});

function writeFilesTwice(editedName: string) {
  const { cwd } = writeFilesFor(createJobWorkflow("./test"));
  const editedText = `# Edited.\n${readText(cwd, editedName)}`;
  writeFiles(cwd, { [editedName]: editedText });
  const { plan, settings } = planSettings(createJobWorkflow("sudo apt-get install a", "./test", "./lint"));
  return { cwd, editedText, plan, files: writeStarterFiles(cwd, plan, settings) };
}

test("a second run replaces only the files that were not edited", () => {
  const { cwd, editedText } = writeFilesTwice(".github/workflows/runner.yml");
  expect(parse(readText(cwd, "runner.yaml")).defaults.checks).toEqual(["./test", "./lint"]);
  expect(readText(cwd, ".github/workflows/runner.yml")).toBe(editedText);
});

test("a second run replaces no file if the config was edited", () => {
  const { cwd, editedText, files } = writeFilesTwice("runner.yaml");
  expect(files.filter(({ isKept }) => !isKept)).toEqual([]);
  expect(readText(cwd, "runner.yaml")).toBe(editedText);
});

test("the steps that an existing workflow lacks are rendered", () => {
  const { plan } = planSettings({
    ...createJobWorkflow("sudo apt-get install a", "sudo apt-get install b", "./test"),
    ".github/workflows/runner.yml": { jobs: { tasks: { steps: toSteps("sudo apt-get install a") } } },
  });
  expect(renderMissingSteps(plan)).toBe("- run: sudo apt-get install b\n");
});
