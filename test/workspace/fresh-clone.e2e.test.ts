// Property: for generated edits, the verdict equals that of a fresh clone with the patch applied.
// FRESH_CLONE_RUNS multiplies the number of edits, and FRESH_CLONE_SEED selects other edits.
import { spawnSync } from "node:child_process";
import { expect, test } from "@jest/globals";
import * as fc from "fast-check";
import { useProjects } from "../support/project.ts";
import { RUST_SANDBOX, TOOLCHAIN_PROJECTS, type ToolchainProject } from "../support/toolchain-projects.ts";

const RUN_MULTIPLIER = Number(process.env.FRESH_CLONE_RUNS ?? 1);
const SEED = Number(process.env.FRESH_CLONE_SEED ?? 1);
const createProject = useProjects();

/** Returns an arbitrary shell command that modifies, adds, deletes or renames one file. */
function buildEditArbitrary({ files, additions }: ToolchainProject): fc.Arbitrary<string> {
  const paths = Object.keys(files).filter((file) => file !== ".gitignore");
  const anyFile = fc.constantFrom(...paths);
  return fc.oneof(
    fc.constantFrom(...paths.filter((file) => files[file]!.includes("41"))).map((file) => `sed -i s/41/42/ ${file}`),
    anyFile.map((file) => `echo >> ${file}`),
    anyFile.map((file) => `rm ${file}`),
    anyFile.map((file) => `mv ${file} $(dirname ${file})/renamed_$(basename ${file})`),
    fc
      .constantFrom(...Object.entries({ ...additions, "notes.txt": "unused" }))
      .map(([file, text]) => `mkdir -p $(dirname ${file}); echo '${text}' > ${file}`),
  );
}

function runChecks({ setup = "", checks }: ToolchainProject, cwd: string): boolean {
  return spawnSync("bash", ["-ec", `${setup}\n${checks}`], { cwd, env: process.env }).status === 0;
}

async function compareVerdicts(toolchain: ToolchainProject, edits: string[], { isPrebuilt = false } = {}) {
  const { files, setup, checks } = toolchain;
  const project = createProject(files);
  if (isPrebuilt) expect(runChecks(toolchain, project.repo)).toBe(true);
  const task = { setup, checks, sandbox: RUST_SANDBOX, repair_rounds: 0 };
  const run = await project.runBatch({
    tasks: Object.fromEntries(edits.map((_, index) => [`t${index}`, { ...task, prompt: `THREAD-${index}` }])),
    script: ({ thread }, step) => (step === 0 ? { shell: edits[Number(thread)] } : { outputText: "Done." }),
  });
  const verdicts = edits.map((edit, index) => {
    const { verified, failed_before } = run.readResult(`t${index}`);
    return { edit, verified, failed_before };
  });
  expect(verdicts).toEqual(
    edits.map((edit, index) => ({
      edit,
      verified: runChecks(toolchain, run.cloneWithPatch(`t${index}`)),
      failed_before: [],
    })),
  );
}

async function generateEdits(toolchain: ToolchainProject, editCount: number): Promise<string[]> {
  const edits = await fc.sample(buildEditArbitrary(toolchain), { seed: SEED, numRuns: editCount });
  return [...new Set([...toolchain.regressions, ...edits])];
}

test.each(TOOLCHAIN_PROJECTS)(
  "$name: the verdict equals a fresh clone's",
  async (toolchain) => compareVerdicts(toolchain, await generateEdits(toolchain, toolchain.editCount * RUN_MULTIPLIER)),
  240_000 * RUN_MULTIPLIER,
);

// Go writes no build output to the checkout.
test.each(TOOLCHAIN_PROJECTS.filter(({ name }) => name !== "Go"))(
  "$name: the verdict equals a fresh clone's when the checkout contains an earlier build",
  async (toolchain) =>
    compareVerdicts(toolchain, await generateEdits(toolchain, toolchain.editCount * (RUN_MULTIPLIER - 1)), {
      isPrebuilt: true,
    }),
  240_000 * RUN_MULTIPLIER,
);
