import { spawn } from "node:child_process";
import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "@jest/globals";
import { runWithPortLocks } from "../../src/checks/port-lock.ts";
import { createTaskBudget } from "../../src/model/budget.ts";

// No connection is made, so these numbers only name the locks.
const [PORT, OTHER_PORT] = [100_000 + 2 * process.pid, 100_001 + 2 * process.pid];
const createContext = (signal = new AbortController().signal) => ({ signal, budget: createTaskBudget({}) });

test("runs that share ports do not overlap, in whatever order they list them", async () => {
  const log: string[] = [];
  const runWork = async () => {
    log.push("start");
    await sleep(20);
    log.push("end");
  };
  const portLists = [[PORT, OTHER_PORT], [OTHER_PORT, PORT, PORT], [OTHER_PORT]];
  await Promise.all(portLists.map((ports) => runWithPortLocks(createContext(), ports, runWork)));
  expect(log).toEqual(["start", "end", "start", "end", "start", "end"]);
});

test("a run with another port does not wait", async () => {
  const runInner = () => runWithPortLocks(createContext(), [OTHER_PORT], async () => "done");
  expect(await runWithPortLocks(createContext(), [PORT], runInner)).toBe("done");
});

test("an abort ends the wait and releases the locks that were acquired", async () => {
  const reason = new Error("cancelled");
  await runWithPortLocks(createContext(), [OTHER_PORT], async () => {
    const waiting = runWithPortLocks(createContext(AbortSignal.abort(reason)), [PORT, OTHER_PORT], async () => {});
    await expect(waiting).rejects.toBe(reason);
    expect(await runWithPortLocks(createContext(), [PORT], async () => "done")).toBe("done");
  });
});

test("a run waits for the lock of another process, which is released when that is killed", async () => {
  const resolveSource = (file: string) => JSON.stringify(new URL(`../../src/${file}`, import.meta.url));
  const script = `const { runWithPortLocks } = await import(${resolveSource("checks/port-lock.ts")});
    const context = { signal: new AbortController().signal, budget: { pauseDuring: (promise) => promise } };
    await runWithPortLocks(context, [${PORT}], () => new Promise(() => process.stdin.resume() && console.log("locked")));`;
  using holder = spawn(process.execPath, ["--input-type=module", "--eval", script]);
  await once(holder.stdout, "data");

  // With an aborted signal, a run starts only if the lock is free at the first try.
  const reason = new Error("cancelled");
  await expect(runWithPortLocks(createContext(AbortSignal.abort(reason)), [PORT], async () => {})).rejects.toBe(reason);
  const waiting = runWithPortLocks(createContext(), [PORT], async () => "done");
  holder.kill("SIGKILL");
  expect(await waiting).toBe("done");
});
