import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { fileURLToPath } from "node:url";
import { afterEach, beforeEach, describe, expect, test } from "@jest/globals";
import { sinceFlag } from "../../src/cli/flags.ts";
import { createGitHubAuth } from "../../src/github/client.ts";
import { fetchLedgerPulls } from "../../src/publish/ledger-pulls.ts";
import { listRecordedPulls } from "../../src/report/ledger/pulls.ts";
import { computeReplacedRuns } from "../../src/report/ledger/replaced-runs.ts";
import { readLedger } from "../../src/report/ledger/runs.ts";
import { computeStats } from "../../src/report/ledger/stats.ts";
import { formatStats } from "../../src/report/terminal/stats.ts";
import { startGitHub, TOKEN } from "../support/github-server.ts";
import { createPaidEvent, createPullRecord, createRun, getTime, PATCH_EVENT, writeTranscript } from "./ledger-runs.ts";

let root: string;
beforeEach(() => {
  root = fs.mkdtempSync(path.join(os.tmpdir(), "ledger-"));
});
afterEach(() => fs.rmSync(root, { recursive: true }));

const save = (directory: string, ...lines: (object | string)[][]) => writeTranscript(root, directory, ...lines);
const getSinceMs = (day?: number) => (day ? Date.parse(getTime(day)) : 0);

function readStats({ directories = [root], sinceDay = 0 } = {}) {
  const { runs, errors } = readLedger(directories);
  return { ...computeStats(runs, listRecordedPulls(runs), getSinceMs(sinceDay)), errors };
}

describe("replaced runs", () => {
  const saveArchived = (name: string, day: number, cost: number) =>
    save(`.earlier/${name}/job`, createRun("job", day, [createPaidEvent(cost)]));

  test("are those of every resume since the batch started", () => {
    for (const [index, name] of ["1_resume-a", "2-a", "3_resume-a", "4_resume-a"].entries())
      saveArchived(name, index + 1, 2 ** index);
    expect(computeReplacedRuns(root)).toEqual({ runs: 2, cost: 12, known_cost: 12 });
  });

  test("are absent after a new batch", () => {
    saveArchived("1_resume-a", 1, 1);
    saveArchived("2-a", 2, 2);
    expect(computeReplacedRuns(root)).toBeUndefined();
  });
});

describe("runs", () => {
  test("includes the runs in .earlier/, but not other hidden directories or symlinks", () => {
    save("out/job", createRun("job", 3, []));
    save("out/.earlier/first/job", createRun("job", 1, [createPaidEvent(2)]));
    save("out/.cache/job", createRun("job", 4, [createPaidEvent(4)]));
    save("elsewhere/job", createRun("job", 5, [createPaidEvent(8)]));
    fs.symlinkSync(path.join(root, "elsewhere"), path.join(root, "out/link"));
    expect(readStats({ directories: [path.join(root, "out")] }).totals).toMatchObject({ runs: 2, cost: 2 });
  });

  test("counts a run once across copies, renamed directories and overlapping arguments", () => {
    const run = createRun("job", 1, [createPaidEvent(1), createPaidEvent(2), PATCH_EVENT]);
    save("downloads/101/runner-job-abc/job", run);
    save("merged/job-2", run, [createPullRecord(7, "open", 1)]);
    save("snapshot/job", run.slice(0, 2));
    const directories = [path.join(root, "snapshot"), root, path.join(root, "merged/job-2"), root];
    expect(readStats({ directories }).tasks).toMatchObject([{ id: "job", runs: 1, cost: 3, opened: 1 }]);
  });

  test("counts the shared part of a thread once, and each of two continuations", () => {
    const [first, second, rerun] = [1, 2, 4].map((day) =>
      createRun("job", day, [createPaidEvent(day)], { thread: "one" }),
    );
    save("a/job", first!);
    save("b/job", first!, second!);
    save("c/job", first!, rerun!);
    expect(readStats().totals).toMatchObject({ runs: 3, cost: 7 });
    expect(readStats({ sinceDay: 2 }).totals).toMatchObject({ runs: 2, cost: 6 });
  });

  test("adds items to their task, and counts neither its listing nor a task that did not run", () => {
    for (const shard of [1, 2]) {
      save(`${shard}/lint`, createRun("lint", shard, [], { completion: { status: "skipped", reason: "listed" } }));
      save(
        `${shard}/lint-${shard}`,
        createRun(`lint-${shard}`, 1, [createPaidEvent(1)], { task: { item: { list: "lint" } } }),
      );
    }
    save("1/other", createRun("other", 1, [], { completion: { status: "not_run" } }));
    expect(readStats().tasks).toMatchObject([{ id: "lint", runs: 2, cost: 2 }]);
  });

  test("assigns each request's cost to its model, and the pull request to the model that wrote the patch", () => {
    const { usage } = createPaidEvent(0);
    const events = [
      { type: "error", code: "billed", message: "", usage, cost: 1 },
      createPaidEvent(2),
      { type: "context.replaced", cause: "summary", items: [], usage, cost: 4 },
      createPaidEvent(8, "large"),
      { type: "cache.refreshed", usage, cost: 16 },
      { type: "turn.completed", usage },
      { type: "error", code: "billed", message: "", model: "auditor", usage, cost: 32 },
      createPaidEvent(64, "auditor", "audit.response"),
      PATCH_EVENT,
    ];
    save("job", createRun("job", 1, events, { task: { models: ["small", "large"] } }), [
      createPullRecord(7, "merged", 2),
    ]);
    expect(readStats()).toMatchObject({
      totals: { runs: 1, cost: 127, cost_per_merge: 127 },
      models: [
        { model: "auditor", cost: 96, merged: 0 },
        { model: "large", cost: 24, merged: 1 },
        { model: "small", cost: 7, merged: 0 },
      ],
    });
  });

  test("an unknown cost makes only its own sums unknown", () => {
    save("a", createRun("a", 1, [createPaidEvent(2), createPaidEvent(null, "local")]), [
      createPullRecord(7, "merged", 2),
    ]);
    save("b", createRun("b", 1, [createPaidEvent(1)]));
    expect(
      formatStats(readStats()),
    ).toBe(`Task   Runs               Cost  Opened  Merged  Closed  Merge rate  Cost per merge
a         1  unknown (≥ $2.00)       1       1       0        100%         unknown
b         1              $1.00       0       0       0           -               -

Model  Runs               Cost  Opened  Merged  Closed  Merge rate  Cost per merge
small     2              $3.00       0       0       0           -               -
local     1            unknown       1       1       0        100%         unknown

Total     2  unknown (≥ $3.00)       1       1       0        100%         unknown
`);
  });

  test("counts a killed run, whose last line is truncated, without an error", () => {
    save("job", createRun("job", 1, [createPaidEvent(2)]).slice(0, -1), ['{"type":"model.response","mod']);
    save("empty", []);
    expect(readStats()).toMatchObject({ totals: { runs: 1, cost: 2 }, errors: [] });
  });

  test("names each damaged directory, and counts the rest", () => {
    const createPaidRun = (id: string) => createRun(id, 1, [createPaidEvent(1), createPaidEvent(1)]);
    save("intact", createPaidRun("intact"));
    save("malformed", createPaidRun("malformed").with(1, "\0\0" as any));
    save("newer", [{ ...createPaidRun("newer")[0], version: 2 }]);
    save("text", ["not a transcript"]);
    save("truncated", createPaidRun("truncated").slice(0, 2));
    fs.mkdirSync(path.join(root, "without-transcript"));
    for (const name of ["truncated", "without-transcript"])
      fs.writeFileSync(path.join(root, name, "result.json"), '{"version":1,"steps":2}');
    const { tasks, errors } = readStats();
    expect(errors.map((error) => path.basename(error.path)).sort()).toEqual([
      "malformed",
      "newer",
      "text",
      "truncated",
      "without-transcript",
    ]);
    expect(tasks).toMatchObject([
      { id: "intact", cost: 2 },
      { id: "malformed", cost: null, known_cost: 1 },
      { id: "truncated", cost: null, known_cost: 1 },
    ]);
  });

  test("an intact copy replaces a damaged one", () => {
    const run = createRun("job", 1, [createPaidEvent(1)]);
    save("a/job", run.toSpliced(1, 0, "?" as any));
    save("b/job", run);
    expect(readStats().totals).toMatchObject({ runs: 1, cost: 1 });
  });

  test.each(["506211c", "2bfe12d"])("agrees with the summary of release %s", (release) => {
    const out = fileURLToPath(new URL(`../compatibility/fixtures/${release}/batch/out`, import.meta.url));
    const { totals } = JSON.parse(fs.readFileSync(path.join(out, "summary.json"), "utf8"));
    expect(readStats({ directories: [out] })).toMatchObject({
      // One task was resumed.
      totals: { runs: totals.tasks + 1, cost: expect.closeTo(totals.cost, 8) },
      errors: [],
    });
  });

  test("a task's id and a model's name stay in their cells", () => {
    save("job", createRun("::error::a\n\x1b[2Jb", 1, [createPaidEvent(1, "x\r##[group]")]));
    const firstCells = formatStats(readStats())
      .split("\n")
      .map((line) => line.split("  ")[0]);
    expect(firstCells).toEqual(["Task", ": :error::a b", "", "Model", "x # #[group]", "", "Total", ""]);
  });
});

describe("recorded pull requests", () => {
  test("a pull request that several runs record belongs to the run that opened it", () => {
    save("1/job", createRun("job", 1, [createPaidEvent(3), PATCH_EVENT]), [
      createPullRecord(7, "open", 1),
      createPullRecord(7, "merged", 5),
    ]);
    save("2/job", createRun("job", 2, [PATCH_EVENT]), [createPullRecord(7, "draft", 2, "Acme/App")]);
    expect(readStats().models).toMatchObject([
      { model: "small", opened: 1, merged: 1, cost_per_merge: 3 },
      { model: null, runs: 1, opened: 0 },
    ]);
  });

  test("a run that reuses the patch is not credited, even if it started before the recorded opening", () => {
    save("1/job", createRun("job", 1, [createPaidEvent(3), PATCH_EVENT]), [createPullRecord(7, "open", 3)]);
    const completion = { patch_from: "earlier_patch" };
    save("2/job", createRun("job", 2, [PATCH_EVENT], { completion }), [createPullRecord(7, "open", 3)]);
    expect(readStats().models).toMatchObject([
      { model: "small", opened: 1 },
      { model: null, opened: 0 },
    ]);
  });

  test("an opening, a merge and a closing each count in the period in which they happened", () => {
    save("a", createRun("a", 1, []), [createPullRecord(1, "open", 1), createPullRecord(1, "merged", 6)]);
    save("b", createRun("b", 1, []), [createPullRecord(2, "merged", 2)]);
    save("c", createRun("c", 5, []), [createPullRecord(3, "open", 5), createPullRecord(3, "closed", 6)]);
    save("d", createRun("d", 5, []), [createPullRecord(4, "closed", 5), createPullRecord(4, "open", 6)]);
    expect(readStats({ sinceDay: 5 }).totals).toMatchObject({ opened: 2, merged: 1, closed: 1, merge_rate: 0.5 });
  });
});

describe("pull requests on GitHub", () => {
  let github: Awaited<ReturnType<typeof startGitHub>>;
  beforeEach(async () => {
    github = await startGitHub(root);
  });
  afterEach(() => github.close());

  function addPull(number: number, head: string, fields = {}) {
    const dates = { created_at: getTime(1, 500), closed_at: getTime(3), merged_at: getTime(3) };
    github.pulls.push({ repo: "acme/app", number, head, base: "main", state: "closed", ...dates, ...fields });
  }
  function saveArtifact(id: string, day = 1) {
    const task = { repo: "/home/runner/work/app/app", publish: { pullRequest: { branch: `runner/${id}` } } };
    save(`${day}/artifact/${id}`, createRun(id, day, [createPaidEvent(1), PATCH_EVENT], { task }));
  }
  async function fetchStats({ explicitRepository = undefined as string | undefined, token = TOKEN } = {}) {
    const { runs } = readLedger([root]);
    const auth = createGitHubAuth({ GITHUB_API_URL: github.apiUrl }, token);
    const { pulls, ...rest } = await fetchLedgerPulls(auth, runs, { sinceMs: 0, explicitRepository });
    return { ...computeStats(runs, pulls, 0), ...rest };
  }

  test("reads 300 recorded pull requests in 30 repositories with two requests", async () => {
    for (let number = 1; number <= 300; number++) {
      const repo = `acme/app-${number <= 150 ? 0 : number % 30}`;
      addPull(number, "runner/job", { repo });
      save(`${number}`, createRun(`job-${number}`, 1, []), [createPullRecord(number, "open", 1, repo)]);
    }
    expect(await fetchStats()).toMatchObject({ totals: { opened: 300, merged: 300 }, errors: [] });
    expect(github.calls).toHaveLength(2);
  });

  test("finds an artifact's pull requests by branch, with an issue's number, a base or a successor's suffix", async () => {
    for (const id of ["fix", "fix-18"]) saveArtifact(id);
    addPull(1, "runner/fix");
    addPull(2, "runner/fix--2", { merged_at: null });
    addPull(3, "runner/fix-42");
    addPull(4, "runner/fix-release-1", { base: "release-1" });
    addPull(5, "runner/fix-18");
    addPull(6, "runner/fix-docs");
    addPull(7, "runner/fix", { fork: "someone/app" });
    addPull(8, "runner/fix", { created_at: getTime(-9), closed_at: getTime(-8), updated_at: getTime(2) });
    expect((await fetchStats({ explicitRepository: "acme/app" })).tasks).toMatchObject([
      { id: "fix", opened: 4, merged: 3, closed: 1 },
      { id: "fix-18", opened: 1, merged: 1 },
    ]);
  });

  test("lists a repository's pull requests only back to the first run", async () => {
    saveArtifact("fix");
    addPull(1, "runner/fix");
    for (let number = 2; number < 600; number++)
      addPull(number, "feature", { updated_at: getTime(number < 150 ? 9 : -9) });
    expect((await fetchStats({ explicitRepository: "acme/app" })).totals.merged).toBe(1);
    expect(github.calls).toHaveLength(2);
  });

  test("returns the runs whose repository is unknown", async () => {
    saveArtifact("fix");
    expect(await fetchStats()).toMatchObject({ unresolvedRuns: [{ taskId: "fix" }], errors: [] });
  });

  test("a deleted repository keeps its recorded state, and does not affect another", async () => {
    addPull(1, "runner/a");
    save("a", createRun("a", 1, []), [createPullRecord(1, "open", 1)]);
    save("b", createRun("b", 1, []), [createPullRecord(1, "closed", 1, "acme/deleted")]);
    expect(await fetchStats()).toMatchObject({
      totals: { merged: 1, closed: 1 },
      errors: [expect.stringContaining("acme/deleted: Could not resolve")],
    });
  });

  test("a rejected token leaves the recorded states", async () => {
    save("a", createRun("a", 1, []), [createPullRecord(1, "closed", 1)]);
    expect(await fetchStats({ token: "expired" })).toMatchObject({
      totals: { closed: 1 },
      errors: [expect.stringContaining("Bad credentials")],
    });
  });
});

describe("--since", () => {
  test("accepts a duration", () => {
    expect(Math.round((Date.now() - sinceFlag.coerce("30d")) / 36e5)).toBe(720);
  });

  test.each([
    ["2020-01-31", "2020-01-31T00:00:00Z"],
    ["2020-01-31T08:30", "2020-01-31T08:30:00Z"],
    ["2020-01-31T08:30:00+02:00", "2020-01-31T06:30:00Z"],
  ])("reads %s as %s", (text, expected) => {
    expect(sinceFlag.coerce(text)).toBe(Date.parse(expected));
  });

  test.each(["30", "yesterday", "2020-02-30", "2020-13-01", "2999-01-01"])("rejects %s", (text) => {
    expect(() => sinceFlag.coerce(text)).toThrow("--since must be");
  });
});
