// Times the step from its start to its first model request: npm run jest -- --testMatch '**/start.measure.ts'
import { expect, jest, test } from "@jest/globals";
import { git } from "../support/project.ts";
import { useHostedRepositories } from "../support/workflow.ts";

jest.setTimeout(600_000);
const createHostedProject = useHostedRepositories();
const RUNS = 5;

test.each([2000, 20_000])("a repository of %i files", async (count) => {
  const hostedProject = await createHostedProject({
    ...Object.fromEntries(Array.from({ length: count }, (_, index) => [`d${index % 50}/${index}.txt`, `${index}\n`])),
    // This config references a file in another directory, which forces a full checkout of the base.
    "whole/runner.yaml": { context: { agents_file: "../d0/0.txt" } },
  });
  const pull = hostedProject.pushPullRequest({ "a.txt": "two\n" });
  // GitHub serves packs, not loose objects.
  git(hostedProject.remote, "repack", "-adq");
  const cases = {
    schedule: [hostedProject.createScheduleEvent(), { prompt: "Look." }],
    "pull request": [pull, { prompt: "Look." }],
    review: [pull, { review: "true" }],
    "whole base": [pull, { prompt: "Look.", config: "whole/runner.yaml" }],
  } as const;
  for (const [name, [event, inputs]] of Object.entries(cases)) {
    const times: number[] = [];
    for (let run = 0; run < RUNS; run++) {
      let firstRequestAt = 0;
      const selectStep = () => {
        firstRequestAt ||= performance.now();
        return { outputText: JSON.stringify({ summary: "", findings: [] }) };
      };
      const { code, startedAt } = await hostedProject.runAction(event, inputs, {
        script: selectStep,
        env: { RUNNER_ENVIRONMENT: "github-hosted" },
      });
      expect(code).toBe(0);
      times.push(Math.round(firstRequestAt - startedAt));
    }
    times.sort((a, b) => a - b);
    process.stdout.write(`${count} files, ${name}: median ${times[RUNS >> 1]} ms, fastest ${times[0]} ms\n`);
  }
});
