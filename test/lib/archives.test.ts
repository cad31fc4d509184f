import { execFileSync } from "node:child_process";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import zlib from "node:zlib";
import { describe, expect, test } from "@jest/globals";
import { createArchiveScanner } from "../../src/lib/archives.ts";
import { createSecrets } from "../../src/lib/secrets.ts";

const SECRET = "canary-4711-token";
const FILLER = Buffer.from("filler\n".repeat(200));
const createLog = (token: string) => Buffer.from(`Authorization: ${token}\n`.repeat(50));
const scanFile = (content: Buffer, name = "file") => createArchiveScanner(createSecrets([SECRET]))(name, content);

/** Archives `content` as `name`, between two other files. */
function createArchive(format: "tar" | "zip" | "stored zip", content: Buffer, name = "entry"): Buffer {
  using directory = fs.mkdtempDisposableSync(path.join(os.tmpdir(), "archive-"));
  for (const [file, data] of Object.entries({ a: FILLER, [name]: content, z: FILLER }))
    fs.writeFileSync(path.join(directory.path, file), data);
  const gitArchive = `git archive --format=zip ${format === "zip" ? "" : "-0"} "$(git write-tree)"`;
  const command = format === "tar" ? "tar c *" : `git init -q; git add .; ${gitArchive}`;
  return execFileSync("sh", ["-ec", command], { cwd: directory.path });
}

describe.each<[string, (content: Buffer) => Buffer]>([
  ["gzip", (content) => zlib.gzipSync(content)],
  ["zlib", (content) => zlib.deflateSync(content)],
  ["a truncated gzip file", (content) => zlib.gzipSync(content).subarray(0, -8)],
  ["a zero-padded gzip file", (content) => Buffer.concat([zlib.gzipSync(content), Buffer.alloc(100)])],
  ["a second gzip member", (content) => Buffer.concat([FILLER, content].map((part) => zlib.gzipSync(part)))],
  ["a second zstd frame", (content) => Buffer.concat([FILLER, content].map((part) => zlib.zstdCompressSync(part)))],
  ["zip", (content) => createArchive("zip", content)],
  ["a zip file with a prefix", (content) => Buffer.concat([FILLER, createArchive("zip", content)])],
  ["gzip in a stored zip entry", (content) => createArchive("stored zip", zlib.gzipSync(content))],
  ["zip in tar.gz", (content) => zlib.gzipSync(createArchive("tar", createArchive("zip", content)))],
  ["Brotli in tar", (content) => createArchive("tar", zlib.brotliCompressSync(content), "log.br")],
  [
    "a data URL",
    (content) => Buffer.from(`"data:application/zip;base64,${createArchive("zip", content).toString("base64")}"`),
  ],
])("%s", (_, compress) => {
  test("a secret is found", () => expect(scanFile(compress(createLog(SECRET)))).toBe("contains_secret"));
  test("other content is clean", () => expect(scanFile(compress(createLog("other")))).toBe("clean"));
});

test.each<[string, () => Buffer]>([
  ["an unsupported format in an archive", () => createArchive("zip", Buffer.from("\xfd7zXZ\0data", "latin1"))],
  ["an encrypted zip entry", () => createArchive("zip", FILLER).fill(1, 6, 7)],
  ["a corrupt stream", () => zlib.gzipSync(FILLER).fill(0xff, 10, 14)],
  [
    "nine levels of nesting",
    () => Array.from({ length: 9 }).reduce<Buffer>((content) => zlib.gzipSync(content), FILLER),
  ],
  ["a stream over 256 MiB", () => Buffer.concat(Array(257).fill(zlib.gzipSync(Buffer.alloc(1 << 20))))],
])("%s is uninspectable", (_, createContent) => {
  expect(scanFile(createContent())).toBe("uninspectable");
});

test("a secret is found after an uninspectable entry", () => {
  expect(scanFile(createArchive("zip", createLog(SECRET)).fill(1, 6, 7))).toBe("contains_secret");
});
