import { describe, expect, test } from "@jest/globals";
import type { ExclusionReason } from "../../../src/cli/init/exclusion-reasons.ts";
import { REASONS } from "../../../src/cli/init/exclusion-reasons.ts";
import type { Files } from "../../support/project.ts";
import {
  CHECKOUT,
  createJobWorkflow,
  createWorkflow,
  manifest,
  node,
  toExpression,
  toSteps,
  usePlans,
  VENV,
} from "./support.ts";

const { planSettings } = usePlans();
const planJob = (job: object, files: Files = {}) => planSettings({ ...files, ...createWorkflow({ main: job }) });

describe("steps", () => {
  test("every job's checks are taken once, with the tests first", () => {
    const jobs = {
      lint: { steps: toSteps("npm install --ignore-scripts", "npm run lint", "./custom-check") },
      unit: { steps: toSteps("npm ci --legacy-peer-deps", "npm run lint", "npm test") },
    };
    expect(planSettings({ ...node, ...createWorkflow(jobs) })).toMatchObject({
      run: ["npm ci --legacy-peer-deps"],
      checks: ["npm run lint", "npm test", "./custom-check"],
      reasons: { "npm run lint": REASONS.duplicate },
    });
  });

  test("a script is split by purpose, and each part keeps the preceding shell state", () => {
    const script = "set -eu\ncd web\nexport A=1\nnpm ci\necho testing\nnpm run build && npm \\\n  test # all\ncodecov";
    expect(planSettings({ "web/package.json": manifest, ...createJobWorkflow(script) })).toMatchObject({
      run: ["cd web && export A=1 && npm ci"],
      checks: ["cd web && export A=1 && npm run build && npm test"],
      reasons: { codecov: REASONS.publishing },
    });
  });

  test.each([
    'out=$(gofmt -l .)\nif [ -n "$out" ]; then exit 1; fi',
    "python3 - <<EOF\nassert 1\nEOF",
    "a | tee log",
    "env A=1 ./check",
    "[ ! -f a ] && b",
  ])("the script %j is one check", (script) =>
    expect(planSettings(createJobWorkflow(script)).checks).toEqual([script]),
  );

  test("an optional command does not hide the failure of the one before it", () => {
    expect(planSettings(createJobWorkflow("./test\ncp a b || true")).checks).toEqual(["./test\ncp a b || true"]);
  });

  test("each configuration is built and tested in one check", () => {
    const steps = toSteps(
      `cmake -B out -DA=${toExpression("matrix.a")}`,
      "cmake --build out",
      "ctest --test-dir out",
      "./lint",
    );
    expect(planJob({ strategy: { matrix: { a: ["ON", "OFF"] } }, steps }).checks).toEqual([
      "cmake -B out -DA=ON && cmake --build out && ctest --test-dir out",
      "./lint",
      "cmake -B out -DA=OFF && cmake --build out && ctest --test-dir out",
    ]);
  });

  test("the project's package manager installs, even if the first job uses another", () => {
    const jobs = { bun: { steps: toSteps("bun install", "bun test") }, npm: { steps: toSteps("npm ci", "npm test") } };
    expect(planSettings({ ...node, ...createWorkflow(jobs) }).run).toEqual(["npm ci"]);
  });

  test("a test command with a type-checking flag needs no fallback", () => {
    expect(planSettings({ ...node, ...createJobWorkflow("npx vitest --typecheck") }).checks).toEqual([
      "npx vitest --typecheck",
    ]);
  });

  test("parallel steps become consecutive checks", () => {
    expect(planSettings(createJobWorkflow({ parallel: toSteps("./a", "./b") })).checks).toEqual(["./a", "./b"]);
  });

  test("the project's install script runs in setup", () => {
    expect(planSettings(createJobWorkflow("scripts/install", "scripts/test"))).toMatchObject({
      run: ["scripts/install || true"],
      checks: ["scripts/test"],
    });
  });

  test("a background process starts in the next check", () => {
    expect(planSettings(createJobWorkflow("./server &", "./test")).checks).toEqual(["(./server &\n) && ./test"]);
  });

  test.each<[string | object, ExclusionReason]>([
    [`./check ${toExpression("secrets.KEY")}`, REASONS.secret],
    [{ run: './check "$KEY"', env: { KEY: toExpression("secrets.KEY") } }, REASONS.secret],
    [`./check ${toExpression("github.event.pull_request.title")}`, REASONS.ciValue],
    ["./check {{ event.title }}", REASONS.placeholder],
    ["npm publish", REASONS.publishing],
    [{ uses: "codecov/codecov-action@v5" }, REASONS.publishing],
    ["docker build .", REASONS.docker],
    ["sudo make install", REASONS.root],
    ["npm audit", REASONS.network],
    ["cargo update -Z minimal-versions", REASONS.dependencyChange],
    ["./check || true", REASONS.optional],
    [{ run: "./check", "continue-on-error": true }, REASONS.optional],
    [{ run: "./check", if: "runner.os == 'Windows' && vars.A" }, REASONS.falseCondition],
    [{ run: "./check", if: "failure()" }, REASONS.falseCondition],
    [{ run: "Get-Item a", shell: "pwsh" }, REASONS.otherShell],
    ["./check 'open", REASONS.invalidBash],
    ["node --version", REASONS.output],
    ["sudo ./run-tests", REASONS.root],
    ["if [ -f a ]; then npm ci; npm test; fi", REASONS.mixedInstall],
    ["conda run pytest", REASONS.mixedInstall],
    [`uv python install ${toExpression("needs.a.outputs.b")}`, REASONS.infrastructure],
    ["nvm install 22", REASONS.infrastructure],
    [`echo ${toExpression("github.actor")}`, REASONS.ciConfiguration],
    [{ uses: "acme/scan@v1" }, REASONS.externalDefinition],
  ])("the step %j is excluded: %j", (step, reason) => {
    const { checks, reasons } = planSettings(createJobWorkflow(CHECKOUT, step));
    expect({ checks, reasons: Object.values(reasons) }).toEqual({
      checks: [],
      reasons: [REASONS.infrastructure, reason],
    });
  });

  test.each<[object, ExclusionReason]>([
    [{ "runs-on": "windows-latest" }, REASONS.otherPlatform],
    [{ environment: "production" }, REASONS.publishing],
    [{ if: "startsWith(github.ref, 'refs/tags/')" }, REASONS.falseCondition],
    [{ "continue-on-error": true }, REASONS.optional],
  ])("a job with %j is excluded: %j", (keys, reason) => {
    expect(planJob({ ...keys, steps: toSteps("./check") })).toMatchObject({ checks: [], reasons: { main: reason } });
  });

  test.each(["github.repository_owner == 'acme'", "github.event_name == 'push'", toExpression("!cancelled()")])(
    "a job with the condition %s is taken",
    (condition) => expect(planJob({ if: condition, steps: toSteps("./check") }).checks).toEqual(["./check"]),
  );

  test.each([{ schedule: [] }, { push: { tags: ["v*"] } }, "workflow_dispatch"])(
    "a workflow on %j is excluded",
    (on) => {
      const { checks, reasons } = planSettings(createWorkflow({ main: { steps: toSteps("./check") } }, { on }));
      expect({ checks, reasons }).toEqual({
        checks: [],
        reasons: { ".github/workflows/ci.yml": REASONS.otherEvent },
      });
    },
  );

  test("variables and directories are resolved from the workflow, the job and the step", () => {
    const steps = toSteps(
      { id: "paths", run: `echo "build=${toExpression("github.workspace")}/out" >> "$GITHUB_OUTPUT"` },
      { run: `./a ${toExpression("env.LEVEL")}`, env: { LEVEL: "the step", TOKEN: toExpression("secrets.TOKEN") } },
      { run: "./b", "working-directory": toExpression("steps.paths.outputs.build") },
    );
    const keys = { env: { SHARED: "1", LEVEL: "workflow" }, defaults: { run: { "working-directory": "./sub/" } } };
    expect(planSettings(createWorkflow({ main: { env: { LEVEL: "job" }, steps } }, keys))).toMatchObject({
      sandbox: { env: ["CI=true", "SHARED=1"] },
      checks: ["export LEVEL='the step' && cd sub && ./a the step", "export LEVEL=job && cd out && ./b"],
    });
  });
});

describe("exit codes", () => {
  test("a saved exit code is returned by the check that saved it", () => {
    const { checks } = planSettings(createJobWorkflow("./test || status=1\ncodecov\nexit $status"));
    expect(checks).toEqual(["./test || status=1\nexit $status"]);
  });

  test("an optional command stays with the check that reads its output", () => {
    const script = "./test | tee out.json || true\n./summarize out.json";
    expect(planSettings(createJobWorkflow(script)).checks).toEqual([script]);
  });

  test("an optional step is a check if a later step reads its outcome", () => {
    const lint = { id: "lint", run: "./lint", "continue-on-error": true };
    const verdict = { run: "exit 1", if: "steps.lint.outcome == 'failure'" };
    expect(planSettings(createJobWorkflow(lint, verdict)).checks).toEqual(["./lint"]);
  });
});

describe("checkouts", () => {
  test("a checkout path with an unknown value is the repository root", () => {
    const directory = `${toExpression("env.GOPATH")}/src/${toExpression("github.repository")}`;
    const job = {
      env: { GOPATH: toExpression("github.workspace") },
      defaults: { run: { "working-directory": directory } },
      steps: toSteps({ ...CHECKOUT, with: { path: directory } }, "make test", {
        run: "./lint",
        "working-directory": `${directory}/api`,
      }),
    };
    expect(planJob(job)).toMatchObject({ checks: ["make test", "cd api && ./lint"], sandbox: { env: ["CI=true"] } });
  });

  test("a script that enters the checkout path starts in the repository root", () => {
    const files = createJobWorkflow({ ...CHECKOUT, with: { path: "main" } }, "cd main/api\n./test");
    expect(planSettings(files).checks).toEqual(["cd api && ./test"]);
  });

  test("a job that compares two commits is excluded", () => {
    const steps = toSteps({ ...CHECKOUT, with: { ref: "main" } }, "./dump old", CHECKOUT, "./compare old");
    expect(planJob({ steps })).toMatchObject({ checks: [], reasons: { main: REASONS.otherCheckout } });
  });
});

describe("artifacts", () => {
  const upload = { uses: "actions/upload-artifact@v7", with: { name: "package", path: "dist/*.whl" } };
  const download = { uses: "actions/download-artifact@v8", with: { name: "package", path: "dist/" } };

  test("the producer's steps precede the consumer's", () => {
    const jobs = {
      unit: { steps: toSteps(download, "./test dist/a.whl") },
      build: { steps: toSteps("./build", upload) },
      lint: { steps: toSteps(download, "./lint") },
    };
    expect(planSettings(createWorkflow(jobs)).checks).toEqual(["./build", "./test dist/a.whl", "./lint"]);
  });

  test("without a producer, only the steps that read the artifact are excluded", () => {
    expect(planJob({ steps: toSteps(download, "./inspect dist/a.whl", "./lint", "./test") })).toMatchObject({
      checks: ["./lint", "./test"],
      reasons: { "./inspect dist/a.whl": REASONS.artifact },
    });
  });

  test("the usual setup replaces the install of an artifact", () => {
    const jobs = {
      build: { steps: toSteps("./build", upload) },
      unit: { steps: toSteps(download, "pip install dist/*.whl", "pytest") },
    };
    expect(planSettings({ "setup.py": "", ...createWorkflow(jobs) }).run).toEqual([
      "python3 -m venv ~/.ci-venv",
      `${VENV}python -m pip install pytest -e .`,
    ]);
  });

  test("a job that merges coverage reports gives no check", () => {
    const steps = toSteps({ uses: download.uses, with: { pattern: "coverage-*" } }, "coverage combine");
    expect(planJob({ steps })).toMatchObject({ checks: [], reasons: { "coverage combine": REASONS.artifact } });
  });
});

describe("matrices", () => {
  test("the Linux cell with the nearest versions is selected", () => {
    const matrix = { os: ["macos-latest", "ubuntu-latest"], node: [18, 22, 24], exclude: [{ node: 22 }] };
    const steps = toSteps(
      { uses: "actions/setup-node@v4", with: { "node-version": toExpression("matrix.node") } },
      `./test ${toExpression("format('{0}-{1}', matrix.os, matrix.node)")}`,
    );
    expect(planJob({ "runs-on": toExpression("matrix.os"), strategy: { matrix }, steps }).checks).toEqual([
      "./test ubuntu-latest-24",
    ]);
  });

  test("a matrix over tasks gives one check for each task", () => {
    const matrix = { include: ["py310", "py312", "pypy3", "lint", "docs"].map((env) => ({ env })) };
    const { checks } = planJob({ strategy: { matrix }, steps: toSteps(`tox -e ${toExpression("matrix.env")}`) });
    expect(checks.sort()).toEqual(["docs", "lint", "py"].map((env) => `tox -e ${env} --skip-pkg-install`));
  });

  test("cells that differ only in what they install are one task", () => {
    const matrix = { include: [{ node: 8, removed: "nyc" }, { node: 22 }] };
    const removal = { run: `npm rm ${toExpression("matrix.removed")}`, if: "matrix.removed != ''" };
    const steps = toSteps(removal, "npm ci", `./test ${toExpression("matrix.node")}`);
    expect(planJob({ strategy: { matrix }, steps }, node)).toMatchObject({ run: ["npm ci"], checks: ["./test 22"] });
  });

  test("every shard is taken", () => {
    const steps = toSteps(`./test ${toExpression("matrix.shard")}/2`);
    expect(planJob({ strategy: { matrix: { shard: [1, 2] } }, steps }).checks).toEqual(["./test 1/2", "./test 2/2"]);
  });

  test("a check that runs in another cell is taken, but not that cell's install", () => {
    const steps = toSteps(
      ...["npm install old", "npm run lint"].map((run) => ({ run, if: "matrix.node == 18" })),
      "npm test",
    );
    expect(planJob({ strategy: { matrix: { node: [18, 22] } }, steps }, node)).toMatchObject({
      run: ["npm install --no-package-lock"],
      checks: ["npm run lint", "npm test"],
    });
  });
});

describe("calls", () => {
  test("local workflows and composite actions are inlined with their inputs", () => {
    const files = {
      ".github/workflows/shared.yml": {
        on: { workflow_call: { inputs: { suite: {}, mode: { default: "fast" } } } },
        jobs: {
          a: {
            steps: [
              {
                uses: "./actions/run",
                with: { args: `${toExpression("inputs.suite")} ${toExpression("inputs.mode")}` },
              },
            ],
          },
        },
      },
      "actions/run/action.yml": { runs: { steps: [{ run: `./test ${toExpression("inputs.args")}`, shell: "bash" }] } },
    };
    expect(planJob({ uses: "./.github/workflows/shared.yml", with: { suite: "unit" } }, files).checks).toEqual([
      "./test unit fast",
    ]);
  });

  test("a workflow that calls itself ends", () => {
    expect(planJob({ uses: "./.github/workflows/ci.yml" }).checks).toEqual([]);
  });

  test("a workflow that calls itself from a large matrix ends", () => {
    const matrix = { a: Array.from({ length: 200 }, (_, index) => index) };
    expect(planJob({ strategy: { matrix }, uses: "./.github/workflows/ci.yml" }).checks).toEqual([]);
  });

  test("a remote workflow gives the scripts that its inputs name, and the usual test command", () => {
    const files = { "package.json": { scripts: { test: "x", types: "x", lint: "x", dev: "x" } } };
    const job = { uses: "acme/ci/.github/workflows/ci.yml@v1", with: { commands: '["types", "absent"]', lint: true } };
    expect(planJob(job, files).checks).toEqual(["npm run types", "npm run lint", "npm test"]);
  });

  test.each<[object, string]>([
    [
      { uses: "golangci/golangci-lint-action@v8", with: { args: "--fast", "working-directory": "a" } },
      "cd a && golangci-lint run --fast",
    ],
    [{ uses: "actions-rs/cargo@v1", with: { command: "fmt", args: "--check" } }, "cargo fmt --check"],
    [{ uses: "astral-sh/ruff-action@v3", with: { args: "format --check" } }, `${VENV}ruff format --check .`],
    [{ uses: "pre-commit/action@v3" }, `${VENV}pre-commit run --all-files`],
  ])("the action %j becomes %s", (step, check) => {
    expect(planSettings(createJobWorkflow(step)).checks).toEqual([check]);
  });
});

describe("downloads", () => {
  test.each([
    [
      "uv run --group lint --locked ruff check",
      "uv run --group lint --locked true",
      "uv run --group lint --locked ruff check",
    ],
    [
      "uvx --with tox-uv tox -e a -- -x",
      "uvx --with tox-uv tox -e a --notest",
      "uvx --with tox-uv tox -e a --skip-pkg-install -- -x",
    ],
    ["nox -s tests -- -x", "nox -s tests --install-only", "nox -s tests -R -- -x"],
    ["nox -s tests-3.9", "nox -s tests --force-python 3 --install-only", "nox -s tests --force-python 3 -R"],
    ["nox -p 3.9 -s tests", "nox -s tests --force-python 3 --install-only", "nox -s tests --force-python 3 -R"],
    ["pre-commit run -a", "pre-commit install-hooks", "pre-commit run -a"],
    ["mvn -X -Pci verify", "mvn -Pci verify || true", "mvn --offline -Pci verify"],
    ["uv run -p 3.9 pytest", "uv run true", "uv run pytest"],
    ["uvx ruff check", "uvx ruff check || true", "uvx ruff check"],
  ])("for `%s`, setup runs `%s`", (step, prefetch, check) => {
    expect(planSettings(createJobWorkflow(step))).toMatchObject({ run: [prefetch], checks: [check] });
  });

  test.each([
    ["[tox]\nenvlist = py{39,312}-{a,b}, pypy3,\n  docs\n", ["py-a", "py-b", "docs"]],
    ["[tox]\nrequires = tox-gh\n[gh]\npython =\n  3.11 = py311\n  3.12 = py312, mypy\n", ["py", "mypy"]],
    ["[tox]\nrequires = tox-gh\nenvlist = lint, py312-{a,b}\n[gh]\npython =\n  3.12 = py312\n", ["py-a", "py-b"]],
  ])("each environment in the tox.ini %j is a check", (config, names) => {
    const { checks } = planSettings({ "tox.ini": config, ...createJobWorkflow("pip install tox", "tox") });
    expect(checks).toEqual(names.map((name) => `${VENV}tox -e ${name} --skip-pkg-install`));
  });

  test("tox's environments are separate checks if Python launches it as a module", () => {
    expect(planSettings(createJobWorkflow("python -m tox -e a,b")).checks).toEqual(
      ["a", "b"].map((name) => `python -m tox -e ${name} --skip-pkg-install`),
    );
  });

  test("a linter's own exclusion list also gets tox's directory", () => {
    const { checks } = planSettings({ "tox.ini": "", ...createJobWorkflow("flake8 --exclude=build .") });
    expect(checks[0]).toContain("flake8 --exclude=.tox,build .");
  });

  test("pip installs into a virtual environment, and the project is editable", () => {
    expect(
      planSettings({ "setup.py": "", ...createJobWorkflow("pip install --user '.[dev]'", "pytest") }),
    ).toMatchObject({
      run: ["python3 -m venv ~/.ci-venv", `${VENV}pip install -e '.[dev]'`],
      checks: [`${VENV}pytest`],
    });
  });
});

describe("other CI systems", () => {
  test("GitLab's jobs share a shell, inherit scripts and reach services by name", () => {
    const config = `.base:
  before_script: [cd api]
  services: [postgres:17]
unit:
  extends: .base
  variables: { DATABASE_URL: "postgres://app@postgres:5432/app" }
  script:
    - go test ./...
    - go vet ./...
optional: { script: ./flaky, allow_failure: true }`;
    expect(planSettings({ "api/go.mod": "", ".gitlab-ci.yml": config })).toMatchObject({
      checks: ["cd api && go test ./...", "cd api && go vet ./..."],
      sandbox: { services: [5432], env: ["CI=true", "DATABASE_URL=postgres://app@127.0.0.1:5432/app"] },
      reasons: { optional: REASONS.optional },
    });
  });

  test("CircleCI's commands are inlined, and its secondary images are services", () => {
    const job = {
      docker: [{ image: "rust" }, { image: "redis:8" }],
      steps: ["checkout", "lint", { run: "cargo test --all" }],
    };
    const config = { commands: { lint: { steps: [{ run: { command: "cargo clippy" } }] } }, jobs: { job } };
    expect(planSettings({ "Cargo.toml": "", ".circleci/config.yml": config })).toMatchObject({
      run: ["cargo fetch"],
      checks: ["cargo clippy", "cargo test --all"],
      sandbox: { services: [6379] },
    });
  });

  test("a Travis job without a script gives its services to the usual test command", () => {
    expect(planSettings({ "go.mod": "", ".travis.yml": "services: [redis-server]" })).toMatchObject({
      checks: ["go test ./..."],
      sandbox: { services: [6379] },
    });
  });

  test("Travis's script is used unless GitHub's workflows run tests", () => {
    const files = { Makefile: "test:\n", ".travis.yml": "script: make V=1 test\n" };
    expect(planSettings(files).checks).toEqual(["make V=1 test"]);
    expect(planSettings({ ...files, ...createJobWorkflow("make check") }).checks).toEqual(["make check"]);
  });
});
