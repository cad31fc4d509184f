import { expect, test } from "@jest/globals";
import { mergeFindings } from "../../src/review/previous-findings.ts";
import { HttpError } from "../support/github-routes.ts";
import { git, readText } from "../support/project.ts";
import { useHostedRepositories } from "../support/workflow.ts";

const createHostedProject = useHostedRepositories();
const generateLines = (changes: Record<number, string> = {}) =>
  Array.from({ length: 60 }, (_, index) => `${changes[index + 1] ?? `line ${index + 1}`}\n`).join("");
const createFinding = (line: number, title: string, overrides = {}) => ({
  ...{ path: "a.txt", line, end_line: null, severity: "medium", title, body: "Why.", suggestion: null },
  ...overrides,
});
const createReviewResponse = (...findings: object[]) => ({
  script: [{ outputText: JSON.stringify({ summary: "Looked.", findings }) }],
});

test("maps findings to the line numbers of the head commit, and lists those outside the diff in the body", async () => {
  const { github, pushBranch, pushPullRequest, runAction } = await createHostedProject({ "a.txt": generateLines() });
  pushBranch("topic", { "a.txt": generateLines({ 30: "BUG" }) });
  pushBranch("main", { "a.txt": `base 1\nbase 2\n${generateLines()}` });
  const event = pushPullRequest({});
  const inDiff = createFinding(32, "Inside", { end_line: 33, severity: "high", suggestion: "fixed\n```" });
  const run = await runAction(
    event,
    { review: "high" },
    createReviewResponse(inDiff, createFinding(52, "Outside"), createFinding(1, "Nowhere", { path: "../x" })),
  );

  expect(run.requestBodies).toContain("   32 +BUG");
  expect(run.requestBodies).not.toContain("base 1");
  expect(run).toMatchObject({ code: 1, outputs: { status: "failed" } });
  expect(github.reviewComments).toMatchObject([{ path: "a.txt", start_line: 30, line: 31, side: "RIGHT" }]);
  expect(github.reviewComments[0].body).toContain("````suggestion\nfixed\n```\n````");
  expect(github.reviews).toMatchObject([{ event: "COMMENT", commit_id: event.payload.pull_request.head.sha }]);
  expect(github.reviews[0].body).toMatch(/a\.txt:50.*Outside.*Nowhere/s);
  expect(run.log).toContain("::error title=Inside,file=a.txt,line=30,endLine=31::Why.");
  expect(JSON.parse(readText(run.outputs["sarif-path"])).runs[0].results).toHaveLength(3);
});

test("reruns resolve fixed findings, and post no duplicates when lines move or titles change", async () => {
  const { github, addPost, pushPullRequest, runAction } = await createHostedProject({ "a.txt": generateLines() });
  const runReview = (text: string, ...findings: object[]) =>
    runAction(pushPullRequest({ "a.txt": text }), { review: "medium" }, createReviewResponse(...findings));
  const bugs = { 10: "BUG A", 20: "BUG B", 30: "BUG C" };
  await runReview(
    generateLines(bugs),
    createFinding(10, "A"),
    createFinding(20, "B"),
    createFinding(30, "C"),
    createFinding(50, "Outside"),
  );
  github.reviewComments[2].resolvedBy = "someone";
  addPost(github.reviewComments, "ON-PURPOSE", { in_reply_to_id: github.reviewComments[2].id });

  const moved = `new\n${generateLines({ ...bugs, 20: "fine" })}`;
  const second = await runReview(
    moved,
    createFinding(11, "A, in other words"),
    createFinding(31, "C"),
    createFinding(51, "Outside"),
  );
  expect(second.requestBodies).toMatch(
    /are open.*a\.txt:11 A.*a\.txt:50 Outside.*has changed.*a\.txt B.*has resolved.*C.*ON-PURPOSE/,
  );
  expect(second.requestBodies).toMatch(/What is new.*-BUG B/);
  expect(second.requestBodies).not.toContain("+BUG A");
  expect(JSON.parse(second.outputs.output).findings.map(({ line }: any) => line)).toEqual([11, 51]);
  expect(github.reviews).toHaveLength(1);
  const listThreads = () => github.reviewComments.filter((reviewComment) => !reviewComment.in_reply_to_id);
  expect(listThreads().map((reviewComment) => reviewComment.resolvedBy)).toEqual([
    undefined,
    "github-actions[bot]",
    "someone",
  ]);

  github.scopes = ["pull-requests"];
  const third = await runReview(generateLines({ 20: "BUG B" }), createFinding(20, "B"));
  expect(listThreads().map((reviewComment) => reviewComment.line)).toEqual([10, 20, 30, 20]);
  expect(third.code).toBe(1);
  expect(github.comments).toHaveLength(1);
  expect(third.log).toMatch(/::warning::.*`contents: write`/);
});

test("a finding fails the step until it is withdrawn, even if a rerun omits it or the author resolves it", async () => {
  const hostedProject = await createHostedProject({ "a.txt": generateLines() });
  const { github, pushBranch, pushPullRequest, runAction } = hostedProject;
  const gate = { review: "high" };
  const critical = createFinding(10, "Leaks `List<T>`", { severity: "critical" });
  const first = pushPullRequest({ "a.txt": generateLines({ 10: "BUG" }) });
  await runAction(first, gate, createReviewResponse(critical, createFinding(50, "Outside", { severity: "high" })));
  const [thread] = github.reviewComments;
  thread.resolvedBy = "its-author";
  const [rerun, other] = await Promise.all([
    runAction(first, gate, createReviewResponse(createFinding(10, "A small thing", { severity: "low" }))),
    runAction(first, gate, { ...createReviewResponse(critical), env: { GITHUB_WORKFLOW: "security" } }),
  ]);
  expect(rerun.code).toBe(1);
  expect(other.code).toBe(1);
  expect(github.reviewComments).toHaveLength(2);
  expect(JSON.parse(rerun.outputs.output).findings.map(({ title }: any) => title)).toEqual([
    critical.title,
    "Outside",
    "A small thing",
  ]);

  // The other workflow did not create that thread, but its review of the next push must still fail.
  hostedProject.addPost(github.reviewComments, "**high:** Outside");
  const next = pushPullRequest({ "c.txt": "unrelated\n" });
  const [security, broken] = await Promise.all([
    runAction(next, gate, { ...createReviewResponse(), env: { GITHUB_WORKFLOW: "security" } }),
    runAction(next, gate, { script: [{ call: "give_up", args: { reason: "No." } }] }),
  ]);
  expect([security.code, broken.code]).toEqual([1, 1]);

  thread.resolvedBy = undefined;
  pushBranch("main", { "a.txt": generateLines({ 60: "FROM-MAIN" }) });
  const withdrawn = [thread.id, 1].map((id) => ({ id, reason: "GUARDED now" }));
  const script = [{ outputText: JSON.stringify({ summary: "", findings: [], withdrawn }) }];
  const last = await runAction(pushPullRequest({ "b.txt": "GUARD\n" }), gate, { script });
  expect(last.requestBodies).toMatch(/a\.txt:50 Outside.*\+GUARD/);
  expect(last.requestBodies).not.toMatch(/FROM-MAIN|\+BUG/);
  expect(last.code).toBe(0);
  expect(thread.resolvedBy).toBe("github-actions[bot]");
  expect(github.reviewComments[1].resolvedBy).toBeUndefined();
  expect(github.reviewComments.at(-1)).toMatchObject({
    in_reply_to_id: thread.id,
    body: expect.stringContaining("GUARDED now"),
  });
});

test("reviews an outdated fork pull request from a checkout of main, keeping the findings after a 422", async () => {
  const { github, pushBranch, pushPullRequest, createCommentEvent, runAction } = await createHostedProject({
    "a.txt": generateLines(),
  });
  pushPullRequest({ "a.txt": generateLines({ 5: "BUG" }) }, { fork: true });
  for (const count of [1, 2, 3]) pushBranch("main", { "b.txt": `LATER ${count}` });
  github.faults.push({ route: /POST.*reviews/, error: new HttpError(422, "Line could not be resolved") });
  const run = await runAction(
    createCommentEvent(7, "/runner"),
    { review: "true" },
    createReviewResponse(createFinding(5, "Kept")),
  );

  expect(run.requestBodies).toContain("+BUG");
  expect(run.requestBodies).not.toContain("LATER");
  expect(run.code).toBe(0);
  expect(github.reviewComments).toHaveLength(0);
  expect(github.reviews[0].body).toMatch(/a\.txt:5.*Kept/);
});

test("a dismissed finding suppresses neither a more severe one nor the same title at another line", () => {
  const dismissed = [
    { ...createFinding(10, "Injection"), id: 1, isFromThisTask: true, state: "dismissed", replies: "" },
  ] as any;
  const findings = [
    createFinding(200, "Injection"),
    createFinding(10, "Injection", { severity: "critical" }),
    createFinding(11, "injection"),
  ];
  const kept = mergeFindings({ summary: "", findings } as any, dismissed).findings;
  expect(kept.map(({ line }) => line)).toEqual([10, 200]);
});

test("a finding persists after its file is renamed", async () => {
  const { github, project, pushPullRequest, runAction } = await createHostedProject();
  await runAction(
    pushPullRequest({ "new.txt": "BUG\n" }),
    { review: "low" },
    createReviewResponse(createFinding(1, "Bad", { path: "new.txt" })),
  );
  git(project.repo, "checkout", "-q", "topic");
  git(project.repo, "mv", "new.txt", "moved.txt");
  const run = await runAction(pushPullRequest({}), { review: "low" }, createReviewResponse());
  expect(run).toMatchObject({ code: 1, requestBodies: expect.stringContaining("moved.txt") });
  expect(github.reviewComments[0].resolvedBy).toBeUndefined();
});

test("a review compares with the remote's default branch when the event names no base", async () => {
  const hostedProject = await createHostedProject({ "a.txt": generateLines() });
  hostedProject.pushBranch("topic", { "a.txt": generateLines({ 30: "BUG" }) });
  const run = await hostedProject.runAction(
    { ...hostedProject.createScheduleEvent(), ref: "refs/heads/topic" },
    { review: "high" },
    createReviewResponse(createFinding(30, "Bug", { severity: "high" })),
  );
  expect(run.requestBodies).toContain("+BUG");
  expect(run.code).toBe(1);
});
