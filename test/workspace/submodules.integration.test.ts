// A patch cannot change a submodule's commit, and the task reports such a change.
import { expect, test } from "@jest/globals";
import { commitFiles, git } from "../support/project.ts";
import { useTaskHarness } from "../support/task-harness.ts";

const createProject = useTaskHarness();

/** Runs `shell` as the agent, with the submodule `lib` one commit behind its `origin/main`. */
async function runWithSubmodule(shell: string, { isInitialized } = { isInitialized: true }) {
  const project = createProject();
  for (const version of ["1", "2", "3"]) commitFiles(`${project.root}/lib`, { version });
  git(project.repo, "-c", "protocol.file.allow=always", "submodule", "-q", "add", `${project.root}/lib`, "lib");
  git(`${project.repo}/lib`, "checkout", "-q", "HEAD~");
  commitFiles(project.repo);
  if (!isInitialized) git(project.repo, "submodule", "-q", "deinit", "lib");
  return (await project.runBatch({ task: { repair_rounds: 0 }, script: [{ shell }] })).readResult();
}

const expectIncomplete = (result: unknown, name = "lib") =>
  expect(result).toMatchObject({ reason: "patch_incomplete", left_out: [{ reason: "submodule", name }] });

test.concurrent.each([
  ["an upgrade", "git -C lib checkout -q origin/main; git add lib"],
  ["an unstaged downgrade", "git -C lib checkout -q HEAD~"],
  ["a commit on top of an upgrade", "cd lib; git checkout -q origin/main; echo 4 > version; git commit -qam 4"],
  ["a removal", "git rm -q lib"],
])("%s of a submodule ends the task with patch_incomplete", async (_, shell) => {
  expectIncomplete(await runWithSubmodule(shell));
});

test.concurrent("a new commit id for an uninitialized submodule is reported", async () => {
  const shell = `git update-index --cacheinfo 160000,${"1".repeat(40)},lib`;
  expectIncomplete(await runWithSubmodule(shell, { isInitialized: false }));
});

test.concurrent("an added submodule is reported", async () => {
  expectIncomplete(
    await runWithSubmodule("git clone -q --no-hardlinks lib other; git submodule -q add ./other other"),
    "other",
  );
});

test.concurrent("the agent's own commit in a submodule becomes edits to its files", async () => {
  const result = await runWithSubmodule("cd lib; echo 4 > version; git commit -qam 4; cd ..; git add -A");
  expect(result).toMatchObject({ status: "passed", changes: { files: [{ path: "lib/version" }] } });
});
