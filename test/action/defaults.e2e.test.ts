import { expect, test } from "@jest/globals";
import { useServers } from "../support/servers.ts";
import { useHostedRepositories } from "../support/workflow.ts";

const createHostedProject = useHostedRepositories();
const { startHttpServer } = useServers();

test("a scheduled task with only a prompt gets the default setup, checks, variables and services", async () => {
  const { port, requests } = await startHttpServer();
  const defaults = {
    setup: { run: 'echo "$DATASET" > ~/dataset', env: "DATASET" },
    checks: `curl -sf "http://127.0.0.1:${port}/$(cat ~/dataset)"`,
    sandbox: { services: port },
  };
  const hosted = await createHostedProject({ "runner.yaml": { defaults }, "tasks/job.yaml": { prompt: "Go." } });
  const run = await hosted.runAction(hosted.createScheduleEvent(), { tasks: "tasks" }, { env: { DATASET: "small" } });
  expect(run).toMatchObject({ code: 0, outputs: { status: "passed" } });
  expect(requests[0]).toMatchObject({ url: "/small" });
});
