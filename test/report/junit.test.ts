import { expect, test } from "@jest/globals";
import * as fc from "fast-check";
import { JSDOM } from "jsdom";
import { renderJunitChunks } from "../../src/report/junit.ts";
import { computeTotals } from "../../src/report/totals.ts";
import { createEmptyResult } from "../../src/transcript/result.ts";

const parser = new new JSDOM().window.DOMParser();

function parseJunitReport(...fields: object[]) {
  const tasks = fields.map((overrides, index) => ({ ...createEmptyResult(`task-${index}`), ...overrides }));
  const bytes = Buffer.from([...renderJunitChunks({ version: 1, tasks, totals: computeTotals(tasks) })].join(""));
  const document = parser.parseFromString(bytes.toString(), "application/xml");
  expect(document.querySelector("parsererror")?.textContent).toBeUndefined();
  return document;
}

test("maps each status to a JUnit element and counts it", () => {
  const statuses = ["passed", "skipped", "not_run", "failed", "limit", "error", "cancelled"];
  const document = parseJunitReport(...statuses.map((status) => ({ status, verified: true, duration_ms: 1500 })));
  const elements = [...document.querySelectorAll("testcase")].map((testCase) => testCase.firstElementChild?.tagName);
  expect(elements).toEqual([undefined, "skipped", "skipped", "failure", "failure", "error", "error"]);
  const suite = document.querySelector("testsuite")!;
  const names = ["tests", "failures", "errors", "skipped", "time"];
  const attributes = Object.fromEntries(names.map((name) => [name, suite.getAttribute(name)]));
  expect(attributes).toEqual({ tests: "7", failures: "2", errors: "2", skipped: "2", time: "10.5" });
});

test("includes the failed check's output and omits an unknown duration", () => {
  const checks = [{ command: "npm test", status: "failed", exit_code: 1, output: "\x1b[31m1 < 2 ]]>", duration_ms: 1 }];
  const document = parseJunitReport({ status: "failed", detail: "A check failed.", checks });
  expect(document.querySelector("failure")!.textContent).toBe("A check failed.\n\n$ npm test\n1 < 2 ]]>");
  expect(document.querySelector("testcase")!.hasAttribute("time")).toBe(false);
});

test("produces well-formed XML for any text", async () => {
  const unit = fc.oneof(
    fc.constantFrom("\ufffe", "\uffff", "\ud800", "]]>", "&", '"'),
    fc.string({ unit: "binary-ascii" }),
  );
  await fc.assert(
    fc.property(fc.string({ unit }), (text) => {
      expect(
        parseJunitReport({ id: text, reason: text, detail: text, message: text }).querySelectorAll("testcase"),
      ).toHaveLength(1);
    }),
    { seed: 1 },
  );
});
