// The built page, opened from disk in real browsers. Each browser starts once, and all tests read one report.
import { execFileSync } from "node:child_process";
import fs from "node:fs";
import path from "node:path";
import { pathToFileURL } from "node:url";
import { afterAll, afterEach, beforeAll, describe, expect, test } from "@jest/globals";
import axe from "axe-core";
import type { Browser, KeyInput, Page } from "puppeteer-core";
import { git, openProject, type Project, readText, waitUntil } from "../support/project.ts";
import { BROWSERS, startBrowser } from "./browsers.ts";
import { MARKUP, PATHOLOGICAL_MARKDOWN, SUGGESTION, saveSampleBatch } from "./sample-batch.ts";

const DESKTOP = { width: 1200, height: 700 };
const PHONE = { width: 320, height: 640 };
const LINE_HEIGHT = 20;

let project: Project;
let outputDirectory: string;

beforeAll(async () => {
  project = openProject();
  // The page's `git apply` command must quote this path.
  outputDirectory = path.join(project.root, "it's $(out) 100%");
  saveSampleBatch(outputDirectory, project.repo);
  expect((await project.runCli(["report", outputDirectory])).code).toBe(0);
});
afterAll(() => project.close());

describe.each(BROWSERS)("in %s", (name) => {
  let browser: Browser;
  let page: Page;
  let home: string;
  const errors: unknown[] = [];

  beforeAll(async () => {
    home = fs.mkdtempSync(path.join(project.root, name));
    browser = await startBrowser(name, home);
    page = (await browser.pages())[0]!;
    page.on("pageerror", (error) => errors.push(error));
    await page.setViewport(DESKTOP);
    await page.goto(pathToFileURL(path.join(outputDirectory, "report.html")).href);
  }, 180_000);
  // Firefox also reports Content Security Policy violations as page errors.
  afterEach(() => expect(errors.splice(0)).toEqual([]));
  afterAll(() => browser?.close());

  const evaluateInPage = (code: string): Promise<any> => page.evaluate(code);
  const mapElements = (selector: string, value: string) =>
    evaluateInPage(`[...document.querySelectorAll(${JSON.stringify(selector)})].map((one) => ${value})`);
  const getTexts = (selector: string): Promise<string[]> => mapElements(selector, "one.textContent.trim()");
  const clickByText = (selector: string, text: string) =>
    mapElements(selector, `one.textContent.includes(${JSON.stringify(text)}) && one.click()`);
  const openHash = (hash: string) =>
    evaluateInPage(`new Promise((done) => {
      addEventListener("popstate", () => setTimeout(done), { once: true });
      document.activeElement.blur();
      history.replaceState(null, "", "#elsewhere");
      location.hash = ${JSON.stringify(hash)};
    })`);
  async function pressKeys(...keys: KeyInput[]) {
    for (const key of keys) await page.keyboard.press(key);
  }
  async function typeSearch(text: string) {
    await pressKeys("/");
    await page.keyboard.type(text);
  }
  /** Whether the element's top left corner is in the viewport and not covered. */
  const isOnScreen = async (selector: string) =>
    (
      await mapElements(
        selector,
        `(({ x, y }) => one.contains(document.elementFromPoint(x + 9, y + 9)))(one.getBoundingClientRect())`,
      )
    )[0];
  const getTop = async (selector: string): Promise<number> =>
    (await mapElements(selector, "one.getBoundingClientRect().top"))[0];
  /** The page repeats a scroll for a few frames. */
  async function waitForScroll() {
    for (let frame = 0; frame < 5; frame++) await evaluateInPage("new Promise(requestAnimationFrame)");
  }
  async function setViewport(viewport: typeof DESKTOP) {
    await page.setViewport(viewport);
    return { [Symbol.asyncDispose]: () => page.setViewport(DESKTOP) };
  }
  const getFocusedId = () => evaluateInPage("document.activeElement.id");
  /** Scrolls without moving the focus, as a mouse wheel does. */
  async function scrollIntoFile(filePath: string) {
    await waitUntil(async () => (await getTexts(".file")).length === 43);
    await mapElements(`[id="at-file-${filePath}"] ~ * [data-line=":20"]`, "one.scrollIntoView()");
  }
  /** Opens a copy of the page in another directory, until the result is disposed. */
  async function openCopy(hash: string, transform = (html: string) => html) {
    const file = path.join(fs.mkdtempSync(path.join(project.root, "copy-")), "report.html");
    fs.writeFileSync(file, transform(readText(outputDirectory, "report.html")));
    await page.goto(pathToFileURL(file).href + hash);
    const original = pathToFileURL(path.join(outputDirectory, "report.html")).href;
    return { [Symbol.asyncDispose]: async () => void (await page.goto(original)) };
  }
  const getTaskIds = () => getTexts(".task-link");
  const getHeading = async () => (await getTexts("h1"))[0];

  test("the overview defaults to failed tasks, and search and Next follow the visible rows", async () => {
    await openHash("#/");
    const summary = JSON.parse(readText(outputDirectory, "summary.json"));
    expect((await getTaskIds()).sort()).toEqual(
      summary.tasks.flatMap((task: any) => (task.exit_code ? task.id : [])).sort(),
    );
    const recordedCost = summary.tasks.reduce((sum: number, task: any) => sum + (task.cost ?? 0), 0);
    expect(await getTexts(".figures dd")).toContain(`≥ $${recordedCost.toFixed(2)}`);
    await typeSearch("failed");
    const failed = await getTaskIds();
    expect(failed).toEqual(expect.arrayContaining(["audited", "noisy", "review"]));
    expect(failed).not.toContain("stopped");
    await page.click(".task-link");
    for (const id of failed) {
      expect(await getHeading()).toMatch(new RegExp(`^${id} `));
      await pressKeys("n");
    }
    expect(await getTexts(".position")).toEqual([`${failed.length} of ${failed.length}`]);
    await pressKeys("Escape", "/", "Escape");
    expect(await mapElements("input", "one.value")).toEqual([""]);
    expect(await getTaskIds()).toContain("stopped");
    await page.keyboard.type("red npm");
    expect(await getTaskIds()).toEqual(["noisy"]);
    expect(await getTexts("mark")).toEqual(["Red npm"]);
  });

  test("Back and reload restore the filter, sort order and scroll position", async () => {
    await openHash("#/");
    await clickByText(".chip", "All");
    await clickByText("th button", "Cost");
    const order = await getTaskIds();
    expect(order.slice(0, 2)).toEqual(["long", "first"]);
    expect(order.at(-1)).toBe("second");
    await evaluateInPage("scrollTo(0, 300)");
    await clickByText(".task-link", "wide");
    await clickByText(".file-list a", "m40.js");
    await evaluateInPage("scrollBy(0, 400)");
    await waitUntil(() => evaluateInPage("history.state.scroll?.y === scrollY"));
    const getCenterLine = () =>
      evaluateInPage("document.elementFromPoint(600, 350).closest('.diff-line')?.textContent");
    const centerLine = await getCenterLine();
    await page.reload();
    await waitUntil(async () => (await getCenterLine()) === centerLine);
    expect(await getHeading()).toBe("wide passed");
    expect(centerLine).toContain("src/m40.js:");
    await evaluateInPage("history.go(-2)");
    await waitUntil(async () => (await getTaskIds()).length);
    expect(await getTaskIds()).toEqual(order);
    expect(await evaluateInPage("scrollY")).toBe(300);
  });

  test("marks an undetected change on its line in the diff", async () => {
    await openHash("#/undetected");
    expect(await getTexts(".diff-line.at-fault > div")).toEqual(["two"]);
    expect(await getTexts(".diff-line.at-fault + .note code")).toEqual([MARKUP]);
    expect(await getTexts(".fields dd")).toEqual(
      expect.arrayContaining(["a.test.js:7 assert(a)", "No experiment covered 3 hunks."]),
    );
  });

  test("reports an unknown task or anchor in the URL", async () => {
    await openHash("#/gone%");
    expect(await getTexts("main code")).toEqual(["gone%"]);
    await openHash("#/long/timeline/999");
    expect(await getTexts("main > .note")).toEqual(["This task has no timeline/999."]);
  });

  test("the apply command reproduces the tree, dependencies first, from disk and from downloads", async () => {
    async function expectToApply() {
      const clone = fs.mkdtempSync(path.join(project.root, "clone-"));
      git(clone, "clone", "-q", "-b", "start", project.repo, ".");
      const [command] = await getTexts("pre.command");
      execFileSync("bash", ["-c", command!], { cwd: clone, env: { PATH: process.env.PATH, HOME: home } });
      git(clone, "add", "-A");
      expect(git(clone, "write-tree")).toBe(git(project.repo, "rev-parse", "HEAD^{tree}"));
    }
    await openHash("#/second");
    await expectToApply();
    for (const button of await page.$$(".apply .button::-p-text(Download)")) await button.click();
    const downloads = path.join(home, "Downloads");
    const isDownloadComplete = (file: string) =>
      file.endsWith(".patch") && fs.statSync(path.join(downloads, file)).size > 0;
    await waitUntil(
      () => fs.existsSync(downloads) && fs.readdirSync(downloads).filter(isDownloadComplete).length === 2,
    );
    await clickByText(".apply .chip", "Use the downloads");
    expect((await getTexts("pre.command"))[0]).toContain("~/Downloads/first-");
    await expectToApply();

    await openHash("#/stale");
    expect(await getTexts("pre.command")).toEqual([]);
    expect(await getTexts(".apply .note")).toContainEqual(
      expect.stringContaining("a patch of first that this report does not have"),
    );
  });

  test("a long patch has a file list and a search, and all its files render without scrolling", async () => {
    await openHash("#/wide");
    await waitUntil(async () => (await getTexts(".file")).length === 43);
    expect(await getTexts(".file:not([open]) .title")).toEqual(["package-lock.json"]);
    const isLaidOut = "one.checkVisibility({ contentVisibilityAuto: true })";
    expect(await mapElements(".file:last-child .diff-line:last-child", isLaidOut)).toEqual([false]);
    await pressKeys("c");
    expect(await isOnScreen(".file-list")).toBe(true);
    await clickByText(".file-list a", "m41.js");
    await pressKeys("j");
    const focused = await evaluateInPage("document.activeElement.id");
    expect(focused).toBe("at-file-src/m42.js");
    expect(await isOnScreen(`[id="${focused}"]`)).toBe(true);
    await typeSearch("2.js:15");
    await pressKeys("Enter", "Enter");
    expect(await getTexts(".file .title")).toEqual([2, 12, 22, 32, 42].map((n) => `src/m${n}.js`));
    expect(await getTexts(":has(> .current)")).toEqual(["src/m12.js:15"]);
    expect(await isOnScreen(".current")).toBe(true);
    await pressKeys("Escape");
    await page.keyboard.type("left");
    expect(await getTexts(".diff-line code")).toEqual(["left-pad"]);
  });

  test("a result page shows the checks, baseline, line endings, proof and audit", async () => {
    await openHash("#/stopped");
    expect(await getTexts("h2")).toContain("Checks before the agent");
    expect(await getTexts(".check .outcome.plain")).toEqual(["exit 1"]);
    await openHash("#/second");
    expect((await getTexts("h1 + .facts"))[0]).toMatch(/main \w{8} \+ uncommitted changes \+ the patch of first/);
    await openHash("#/first");
    expect(await getTexts(".file .tag.warn")).toEqual(["only line endings: LF → CRLF"]);
    expect(await getTexts(".added .return")).toEqual(["CRLF"]);
    expect(await getTexts(".verdict .tag")).toEqual(["verified, fail to pass", "#12 open, CI failing", "exit code 0"]);
    expect(await getTexts(".fields dd")).toContain("adds");
    await openHash("#/noisy");
    await mapElements(".check", "one.scrollIntoView()");
    expect(await getTexts(".failure")).toEqual(["not ok 301"]);
    expect(await isOnScreen(".failure")).toBe(true);
    expect(await getTexts(".verdict p")).toEqual(["Red npm test text."]);
    await openHash("#/audited");
    expect(await getTexts(".file .note")).toEqual(["The audit objects: Hard-coded."]);
    expect(await getTexts(".attempt .tag")).toEqual(["discarded: checks failed", "kept: its patch is below"]);
    // The task has `evidence` but no `proof`, so only its proposals are listed.
    expect(await getTexts(".fields dd")).toEqual(["Fix it", "Why.", "bug"]);
  });

  test("a weakened check is not green", async () => {
    await openHash("#/weakened");
    expect(await mapElements(".check .outcome", "one.className + ': ' + one.textContent")).toEqual([
      "outcome bad: weakened",
    ]);
  });

  test("a discarded attempt shows its check output and its diff", async () => {
    await openHash("#/audited");
    await mapElements(".attempt summary", "one.click()");
    await waitUntil(async () => (await getTexts(".attempt .diff-line")).length);
    expect(await getTexts(".attempt [open] :is(pre, .added code)")).toEqual(["not ok 1", MARKUP]);
  });

  test("Trouble lists the audit's objections", async () => {
    await openHash("#/audited/timeline?kind=Trouble");
    expect(await getTexts(".entry .title")).toContain("b: Hard-coded.");
  });

  test("the cost chart has a bar for each counted step, including the audit", async () => {
    await openHash("#/audited/timeline");
    expect((await getTexts(".figures dd"))[1]).toBe("2");
    expect(await mapElements(".chart:last-child .bars a", "one.title")).toEqual([
      "Step 1: $0.25",
      "Step 2 (audit): $0.25",
    ]);
  });

  test.each([
    { query: "src/m17.", id: "wide", match: "Changes: src/m17.js" },
    { query: "see __init__", id: "review", match: "Finding: pkg/__init__.py:2-4: *Lost* data. See __init__.py." },
  ])("the task search finds $query, and shows the match", async ({ query, id, match }) => {
    await openHash(`#/?show=all&q=${encodeURIComponent(query)}`);
    expect({ ids: await getTaskIds(), matches: await getTexts(".match") }).toEqual({ ids: [id], matches: [match] });
  });

  test.each([
    { method: "Escape", keys: ["Escape"], viewport: DESKTOP },
    { method: "Backspace on a phone", keys: Array(9).fill("Backspace"), viewport: PHONE },
  ])("clearing a diff search with $method keeps the match in position", async ({ keys, viewport }) => {
    await using _viewport = await setViewport(viewport);
    const line = '[id="at-file-src/m30.js"] ~ * [data-line=":25"]';
    await openHash("#/wide");
    await typeSearch("m30.js:25");
    await pressKeys("Enter");
    await waitForScroll();
    const top = await getTop(line);
    await pressKeys(...keys);
    await waitUntil(async () => (await getTexts(".file .title")).length === 43);
    await waitForScroll();
    expect(Math.abs((await getTop(line)) - top)).toBeLessThan(LINE_HEIGHT);
  });

  test("clearing a diff search first renders only the files around the match", async () => {
    await openHash("#/wide");
    await typeSearch("m30.js:25");
    await pressKeys("Enter");
    await waitForScroll();
    const titles = await evaluateInPage(`(async () => {
      document.activeElement.dispatchEvent(new KeyboardEvent("keydown", { key: "Escape", cancelable: true }));
      await new Promise((done) => new MutationObserver(done).observe(document.body, { childList: true, subtree: true }));
      return [...document.querySelectorAll(".file .title")].map((title) => title.textContent);
    })()`);
    expect(titles).toContain("src/m30.js");
    expect(titles).not.toContain("src/m0.js");
  });

  test("clearing a timeline search keeps the match expanded and in the viewport", async () => {
    await openHash("#/long/timeline");
    await typeSearch("output 88.");
    await pressKeys("Enter", "Escape");
    await waitUntil(async () => (await getTexts(".step-link")).length === 121);
    await waitForScroll();
    expect(await isOnScreen(".stage:has(#at-88) [open] pre")).toBe(true);
  });

  test.each([
    { key: "j", expected: "at-file-src/m21.js" },
    { key: "k", expected: "at-file-src/m20.js" },
  ] as const)("$key continues from the viewport after scrolling", async ({ key, expected }) => {
    await openHash("#/wide/result/file-src%2Fm2.js");
    await scrollIntoFile("src/m20.js");
    await pressKeys(key);
    expect(await getFocusedId()).toBe(expected);
  });

  test("the file list marks the current file and scrolls to it", async () => {
    await openHash("#/wide");
    await scrollIntoFile("src/m39.js");
    await waitUntil(async () => (await getTexts(".file-list [aria-current] > :first-child"))[0] === "src/m39.js");
    expect(await isOnScreen(".file-list [aria-current]")).toBe(true);
  });

  test("a narrow screen can open the file list from the middle of the diff", async () => {
    await using _viewport = await setViewport(PHONE);
    await openHash("#/wide");
    await scrollIntoFile("src/m30.js");
    expect(await isOnScreen(".file-list-button")).toBe(true);
    await page.click(".file-list-button");
    await waitUntil(() => isOnScreen(".file-list [aria-current]"));
    await pressKeys("Escape");
    expect(await getHeading()).toBe("wide passed");
    await page.click(".file-list-button");
    await clickByText(".file-list a", "m5.js");
    expect(await getTexts(":popover-open")).toEqual([]);
    expect(await isOnScreen('[id="at-file-src/m5.js"]')).toBe(true);
  });

  test("a page outside the output directory gives no path next to itself", async () => {
    await using _copy = await openCopy("#/first");
    expect(await getTexts("pre.command")).toEqual([expect.stringContaining(" ~/Downloads/first-")]);
    await openHash("#/wide");
    expect(await getTexts("pre.command")).toEqual([expect.stringContaining(" OUT/wide/changes.patch")]);
  });

  test("a page that is truncated in a task's data lists every task, and reports the loss", async () => {
    await using _copy = await openCopy("#/?show=all", (html) => html.slice(0, html.indexOf("src/m20.js:7")));
    expect(await getTaskIds()).toContain("wide");
    expect(await getTexts("[role=alert]")).toEqual([expect.stringContaining("This file is truncated")]);
    await openHash("#/wide");
    expect(await getTexts("main p")).toEqual(["The file ends before this task's details."]);
    await openHash("#/first");
    expect(await getHeading()).toBe("first passed");
  });

  test.each(["--accent", "DOMContentLoaded", '"outputDirectory":'])(
    "a page that is truncated at %s is not blank",
    async (text) => {
      await using _copy = await openCopy("", (html) => html.slice(0, html.indexOf(text)));
      expect(await evaluateInPage("document.body.innerText")).toContain("the file is truncated");
      // A truncated style or script no longer matches its hash.
      expect(errors.splice(0).filter((error) => !`${error}`.includes("Content-Security-Policy"))).toEqual([]);
    },
  );

  test("renders findings as plain text next to their code", async () => {
    await openHash("#/review");
    expect(await getTexts(".finding :is(h3 > *, .text)")).toEqual([
      "high",
      "*Lost* data",
      "pkg/__init__.py:2-4",
      "See __init__.py.",
    ]);
    expect(await mapElements(":is(.at-fault, .suggestion) code", "one.textContent")).toEqual(["    b", SUGGESTION]);
    expect(await getTexts(".finding .note")).toEqual(["This excerpt omits 2 lines of the finding."]);
  });

  test("the timeline expands a linked step, keeps search focus and warns of a partial search", async () => {
    await openHash("#/long/timeline/100");
    expect(await getTexts(".linked [open] pre")).toEqual(["output 100."]);
    expect(await isOnScreen(".linked")).toBe(true);
    await typeSearch("z");
    await pressKeys("Backspace");
    await page.keyboard.type("PUT 77.");
    expect(await getHeading()).toBe("long passed");
    expect(await getTexts(".step-link")).toEqual(["Step 77"]);
    expect(await getTexts("mark")).toEqual(["put 77."]);
    expect((await getTexts(".note"))[0]).toContain("This search is partial");
  });

  test("escapes the agent's text and loads no external resources", async () => {
    expect(readText(outputDirectory, "report.html")).not.toContain("<img src=x");
    await openHash("#/markup");
    expect((await getTexts(".prose p"))[0]).toContain("pkg/__init__.py");
    expect(await getTexts(".prose strong")).toEqual(["Bold"]);
    expect(await mapElements("main a[target][href]", "one.href")).toEqual(["https://example.com/"]);
    expect(await getTexts(".diff-line.added code")).toEqual([`${MARKUP}‹U+202E›`]);
    expect(await getTexts("main :is(img, script), [src], link")).toEqual([]);
    await pressKeys("t");
    expect(await getTexts(".command :is(.title, pre)")).toEqual([MARKUP, MARKUP]);
    expect(await getTexts("main :is(img, script), [src], link")).toEqual([]);
    const [policy] = await mapElements("meta[http-equiv]", "one.content");
    expect(policy).toMatch(/^default-src 'none'; script-src 'sha256-[^']+'; style-src 'sha256-[^']+';/);
    await openHash("#/stale");
    expect(await getTexts("main pre")).toContain(PATHOLOGICAL_MARKDOWN);
  });

  test("renders all output of version 0.1.0", async () => {
    await openHash("#/fix-cart-total");
    const { checks, changes } = JSON.parse(readText(outputDirectory, "fix-cart-total/result.json"));
    expect(await getTexts(".check .title")).toEqual(checks.map((check: any) => check.command));
    expect(await getTexts(".diff-line.added")).toHaveLength(changes.additions);
    expect(await getTexts(".apply .button")).toContain("Download the patch");
    expect((await getTexts(".figures dd")).slice(3)).toEqual(Array(3).fill(expect.stringMatching(/^\$/)));
    await pressKeys("t");
    expect(await getTexts(".step-link")).toEqual(expect.arrayContaining(["Step 7", "End"]));
  });

  test("keyboard shortcuts can be disabled", async () => {
    await openHash("#/review");
    await clickByText("footer button", "off");
    await pressKeys("t");
    expect(await getTexts("[aria-current]")).toEqual(["Result"]);
    await clickByText("footer button", "on");
  });

  // axe is slow, so Firefox checks the light theme at desktop size and Chromium the dark theme at phone size.
  test("has no WCAG 2.2 AA violations or horizontal overflow", async () => {
    if (name === "chromium") {
      await page.setViewport(PHONE);
      await clickByText(".top button", "◐");
    }
    await evaluateInPage(axe.source);
    const options = { runOnly: ["wcag2a", "wcag2aa", "wcag21a", "wcag21aa", "wcag22aa"], resultTypes: ["violations"] };
    for (const hash of ["#/", "#/second", "#/review", "#/audited", "#/markup/timeline/1"]) {
      await openHash(hash);
      // axe reports a control that is scrolled under the sticky header as too small.
      await evaluateInPage("scrollTo(0, 0)");
      const violations = await evaluateInPage(`axe.run(${JSON.stringify(options)}).then(({ violations }) =>
        violations.flatMap(({ nodes }) => nodes.map((node) => node.html + node.failureSummary)))`);
      const isTooWide = await evaluateInPage("document.documentElement.scrollWidth > innerWidth");
      expect({ hash, violations, isTooWide }).toEqual({ hash, violations: [], isTooWide: false });
    }
  });
});
