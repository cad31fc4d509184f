import { expect, jest, test } from "@jest/globals";
import { openPatchCombiner, type TaskPatch } from "../../src/batch/apply/combine-patches.ts";
import { Git } from "../../src/git/client.ts";
import { parseGitPatch } from "../../src/patch/parse.ts";
import { git, useProjects, writeFiles } from "../support/project.ts";

const createProject = useProjects();

test("each patch is merged once, however many conflict and however often the sequence is combined", async () => {
  const { repo, env } = createProject();
  const patches = ["a", "b", "c", "d", "e"].map((id) => {
    writeFiles(repo, { "a.txt": `${id}\n` });
    const parts = parseGitPatch(Buffer.from(`${git(repo, "diff")}\n`));
    return { result: { id }, parts, missingNeeds: [] } as unknown as TaskPatch;
  });
  writeFiles(repo, { "a.txt": "one\n" });
  await using combiner = await openPatchCombiner(
    repo,
    patches.map(({ parts }) => parts),
    { env },
  );
  using runGit = jest.spyOn(Git.prototype, "runBinary");
  for (let length = 1; length <= patches.length; length++) await combiner.combine(patches.slice(0, length));
  const { conflicts } = await combiner.combine(patches);
  expect([...conflicts.keys()]).toEqual(patches.slice(1));
  expect(runGit.mock.calls.filter(([args]) => args[0] === "apply")).toHaveLength(patches.length);
});
