import os from "node:os";
import { afterAll, beforeEach, expect, test } from "@jest/globals";
import { createGitHubApi } from "../../src/github/client.ts";
import { buildScreenshotsSection } from "../../src/github/context/screenshots.ts";
import { listImageUrls } from "../../src/github/visible-text.ts";
import { startGitHub, TOKEN } from "../support/github-server.ts";

const github = await startGitHub(os.tmpdir());
const { attachments } = github;
afterAll(github.close);
beforeEach(() => void attachments.requests.splice(0));

const createPng = (label: string) => Buffer.from(`\x89PNG${label}`, "latin1");
const toDataUrl = (label: string) => `data:image/png;base64,${createPng(label).toString("base64")}`;
const createPost = (body: string) => ({ id: 1, node_id: "N", body, user: { login: "other" } });
const renderImage = (label: string) => `![](${attachments.upload(createPng(label)).url})`;

function buildSection(body: string, comments: string[] = []) {
  const auth = { apiUrl: github.apiUrl, serverUrl: attachments.origin, token: TOKEN, env: {} };
  const repository = { name: { owner: "acme", repo: "app" }, url: "" };
  const subject = { kind: "issue" as const, number: 3, title: "T", body, author: "a", labels: [], triggeredAtMs: 0 };
  return buildScreenshotsSection({ api: createGitHubApi(auth), auth, repository }, subject, {
    posts: comments.map(createPost),
  });
}

test.each([
  ["a Markdown image", '![alt](u "title")'],
  ["a linked image", "[![alt](<u>)](elsewhere)"],
  ["a reference image", "![alt][Shot]\n\n[shot]: u\n[shot]: second"],
  ["a shortcut reference image", "![shot]\n\n[shot]: u"],
  ["an HTML block", '<img width="5" alt=" src=decoy" src="u" />'],
  ["inline HTML in a table", "| a |\n|---|\n| <IMG SRC=u> |"],
  ["an image in a quotation", "> <p>\n> <img src='u'>\n> </p>"],
])("finds the URL of %s", (_name, markdown) => expect(listImageUrls(markdown)).toEqual(["u"]));

test.each([
  ["a comment", "<!-- ![a](u) <img src=u> -->"],
  ["code", "`![a](u)`\n\n```\n<img src=u>\n```"],
  ["alt text", "![![a](u)]()"],
  ["a cell that the table does not show", "| a |\n|---|\n| b | ![a](u) |"],
  ["text after an unclosed comment", "<div><!--\n\n![a](u)"],
])("ignores an image in %s", (_name, markdown) => expect(listImageUrls(markdown)).toEqual([]));

test("attaches each image once, the description's first and then the latest comment's", async () => {
  const first = renderImage("first");
  const section = await buildSection(first, [renderImage("older"), `${renderImage("newer")} ${first}`]);
  expect(section).toMatchObject({
    images: ["first", "newer", "older"].map(toDataUrl),
    summary: expect.stringContaining("the description; a comment by other"),
  });
});

test("reads a private image at its signed URL, and sends no token to any download", async () => {
  const [visible, addedLater] = ["private", "later"].map((label) =>
    attachments.upload(createPng(label), { isPrivate: true }),
  );
  const body_html = [addedLater, visible]
    .map((file) => `<img src="${file!.signedUrl.replace("&", "&amp;")}">`)
    .join("");
  github.routes["GET /repos/{owner}/{repo}/issues/{issue_number}"] = () => [200, { body_html }];
  expect((await buildSection(`![](${visible!.url})`)).images).toEqual([toDataUrl("private")]);
  expect(attachments.requests.map(({ authorization }) => authorization)).toEqual([undefined, undefined, undefined]);
});

test("requests no URL that is not an attachment of the server", async () => {
  const { url } = attachments.upload(createPng("image"));
  const urls = [url.replace("127.0.0.1", "localhost"), url.replace("user-attachments/assets", "attachment-storage")];
  const section = await buildSection(urls.map((other) => `![](${other})`).join(" "));
  expect(section).toMatchObject({ images: [], summary: "" });
  expect(attachments.requests).toEqual([]);
});

test("reports a missing, oversized or non-image file, and keeps the others", async () => {
  const files = [Buffer.from("<svg/>"), createPng("x".repeat(4_000_000))].map((bytes) => attachments.upload(bytes));
  files.push(attachments.upload(createPng("unsigned"), { isPrivate: true }));
  const section = await buildSection(`${files.map(({ url }) => `![](${url})`).join(" ")} ${renderImage("good")}`);
  expect(section).toMatchObject({ images: [toDataUrl("good")], summary: expect.stringContaining("3 attached images") });
});

test("downloads at most six images", async () => {
  const section = await buildSection(Array.from({ length: 9 }, (_, index) => renderImage(`${index}`)).join(" "));
  expect(section.images).toHaveLength(6);
  expect(attachments.requests.filter(({ url }) => url.includes("assets"))).toHaveLength(6);
});
