// Git in the sandbox treats LFS files as it does on the host. These tests run the real git-lfs.
import { expect, test } from "@jest/globals";
import { runAgentCommand } from "../support/agent-commands.ts";
import { commitFiles, git, readText } from "../support/project.ts";
import { useTaskHarness } from "../support/task-harness.ts";

const createProject = useTaskHarness();

function createLfsProject() {
  const project = createProject();
  git(project.repo, "lfs", "install", "--local");
  commitFiles(project.repo, {
    ".gitattributes": "*.bin filter=lfs diff=lfs merge=lfs -text\n",
    "data.bin": "content\n",
  });
  return project;
}

test.concurrent.each(["auto", "copy"])("a checkout restores an LFS file, with workspace %s", async (workspace) => {
  const command = "touch data.bin; git status -s; echo x > data.bin; git checkout -q -- data.bin; cat data.bin";
  const run = await runAgentCommand(createLfsProject(), command, { task: { sandbox: { workspace } } });
  expect(run.toolOutput).toBe("Exit code: 0\ncontent\nEND2\n");
  expect(run.readPatch()).toBe("");
});

test.concurrent("the checks' commit has the pointer of a changed LFS file, and the patch has its content", async () => {
  const checks = ['test -z "$(git status -s)"', "git show HEAD:data.bin | grep ^oid", "grep new data.bin"];
  const run = await runAgentCommand(createLfsProject(), "echo new > data.bin", { task: { checks, repair_rounds: 0 } });
  expect(run.readResult()).toMatchObject({ verified: true });
  expect(run.readPatch()).toContain("\n+new\n");
});

test.concurrent("the patch of a stash has the content of its LFS files", async () => {
  const run = await runAgentCommand(
    createLfsProject(),
    "echo stashed > data.bin; echo untracked > new.bin; git stash -qu",
  );
  expect(readText(run.out, "job", run.readResult().left_out[0].patch)).toMatch(/\n\+stashed\n.*\n\+untracked\n/s);
});
