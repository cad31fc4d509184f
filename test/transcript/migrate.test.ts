import { expect, test } from "@jest/globals";
import { RESUMED } from "../../src/agent/prompt/messages.ts";
import { readResumeState } from "../../src/run/resume-state.ts";
import type { Event } from "../../src/transcript/events.ts";
import { createMessage } from "../../src/transcript/items.ts";
import { migrateEvents, TRANSCRIPT_REVISION } from "../../src/transcript/migrate.ts";

/** Returns the migrated event of a turn's prompt, in a run that was written at `revision`. */
function migratePrompt(cause: "prompt" | "resume", text: string, revision?: number) {
  const events: Event[] = [
    { type: "thread.started", ts: "", thread_id: "", version: 1, revision, task: { id: "job" }, replayed: false },
    { type: "turn.started", ts: "", cause },
    { type: "context.appended", ts: "", items: [createMessage("user", text)] },
  ];
  return [...migrateEvents(events)].at(-1);
}

test("marks the permissions and environment messages of a released transcript", () => {
  const { history } = readResumeState("test/report/fixtures/version-1/fix-cart-total");
  expect(history.flatMap((item) => item.runner_kind ?? [])).toEqual(["permissions", "environment"]);
});

test("recovers a follow-up prompt that starts like the default one", () => {
  const followUp = "Carry on, and finish the task. Use tabs.";
  expect(migratePrompt("resume", `${RESUMED}\n\n${followUp}`)).toMatchObject({ follow_up: followUp });
});

test("records no follow-up prompt for a plain resume", () => {
  expect(migratePrompt("resume", `${RESUMED}\n\nCarry on, and finish the task.`)).not.toHaveProperty("follow_up");
});

test("recovers a reviewed diff without its line numbers", () => {
  const prompt = "Review.\n<untrusted_change_1a>\n@@ -1 +1 @@\n      -one\n    1 +two\n</untrusted_change_1a>";
  expect(migratePrompt("prompt", prompt)).toMatchObject({ reviewed_diff: "@@ -1 +1 @@\n-one\n+two" });
});

test("does not parse the text of a current transcript", () => {
  expect(migratePrompt("resume", `${RESUMED}\n\nUse tabs.`, TRANSCRIPT_REVISION)).not.toHaveProperty("follow_up");
});
