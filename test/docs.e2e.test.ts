// Checks that the manual's links resolve, its examples match examples/, and it documents the entire interface.
import { execFileSync } from "node:child_process";
import fs from "node:fs";
import path from "node:path";
import { fileURLToPath } from "node:url";
import { expect, test } from "@jest/globals";
import { parse } from "yaml";

const ROOT = fileURLToPath(new URL("..", import.meta.url));
const readText = (file: string) => fs.readFileSync(path.join(ROOT, file), "utf8");
const isExistingFile = (file: string) => fs.existsSync(path.join(ROOT, file));
const listCaptures = (text: string, pattern: RegExp) => [...text.matchAll(pattern)].map((match) => match[1]!);
const readProse = (page: string) => readText(page).replace(/^```.*?^```/gms, "");
const findUndocumented = (page: string, names: string[]) =>
  names.filter((name) => !readText(page).includes(`\`${name}\``));

const manualPages = fs
  .readdirSync(path.join(ROOT, "docs"))
  .flatMap((file) => (file.endsWith(".md") ? `docs/${file}` : []));

/** Converts a heading to its GitHub anchor. */
const toAnchor = (heading: string) =>
  heading
    .toLowerCase()
    .replace(/[^\w -]/g, "")
    .replaceAll(" ", "-");

function isValidLink(page: string, link: string): boolean {
  const [file, fragment] = link.split("#");
  const target = file ? path.join(path.dirname(page), file) : page;
  if (!isExistingFile(target)) return false;
  return !fragment || listCaptures(readProse(target), /^#+ (.+)$/gm).some((heading) => toAnchor(heading) === fragment);
}

test.each(["README.md", "CHANGELOG.md", ...manualPages])("%s: every relative link and anchor resolves", (page) => {
  const links = listCaptures(readProse(page), /\]\((?!https?:)([^)\s]+)\)/g);
  expect(links.filter((link) => !isValidLink(page, link))).toEqual([]);
});

test("the guide's YAML matches examples/, excluding leading comments", () => {
  const blocks = [...readText("docs/guide.md").matchAll(/^```yaml\n# (\S+)[^\n]*\n(.*?)^```/gms)];
  expect(blocks).not.toHaveLength(0);
  for (const [, file, text] of blocks) {
    const example = path.join(file!.includes("tasks/") ? "examples/tasks" : "examples", path.basename(file!));
    expect(text).toBe(readText(example).replace(/^(#.*\n)+/, ""));
  }
});

test("the README lists every page", () => {
  const listed = listCaptures(readText("README.md"), /^\| \[[^\]]+\]\((\S+)\)/gm);
  expect(manualPages.filter((page) => !listed.includes(page))).toEqual([]);
});

test("the Action's page names every input and output", () => {
  const { inputs, outputs } = parse(readText("action.yml"));
  expect(findUndocumented("docs/action.md", Object.keys({ ...inputs, ...outputs }))).toEqual([]);
});

test("the output page names every reason", () => {
  const reasons = listCaptures(readText("src/transcript/termination.ts"), /^ {2}(\w+): \{ status:/gm);
  expect(reasons).toContain("completed");
  expect(findUndocumented("docs/output.md", reasons)).toEqual([]);
});

test("the manual names every command and flag", () => {
  const getHelp = (...args: string[]) =>
    execFileSync(process.execPath, [path.join(ROOT, "dist/cli.js"), ...args, "--help"], { encoding: "utf8" });
  const commands = listCaptures(getHelp(), /^ {2}runner (\w+)/gm);
  const flags = [...new Set(commands)].flatMap((command) =>
    listCaptures(getHelp(command), /^ +(?:-\w, )?(--[\w-]+)/gm),
  );
  expect(flags).toContain("--max-cost");
  expect(commands.filter((command) => !readText("docs/cli.md").includes(`\`runner ${command}`))).toEqual([]);
  const text = manualPages.map(readText).join("\n");
  expect(flags.filter((flag) => !new RegExp(`${flag.replace("--", "--(no-)?")}(?![\\w-])`).test(text))).toEqual([]);
});

test("the source files that the architecture page names exist", () => {
  const files = listCaptures(readText("docs/architecture.md"), /`([\w-]+\/[\w/-]+\.(?:ts|sh))`/g);
  expect(files.filter((file) => !isExistingFile(`src/${file}`) && !isExistingFile(file))).toEqual([]);
});
