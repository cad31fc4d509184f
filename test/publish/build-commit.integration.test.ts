import { execFileSync } from "node:child_process";
import path from "node:path";
import { afterAll, expect, test } from "@jest/globals";
import { createGitHubAuth, createScratchRepository } from "../../src/github/client.ts";
import { createSecrets } from "../../src/lib/secrets.ts";
import { buildPatchedTree } from "../../src/publish/build-commit.ts";
import { git, openProject } from "../support/project.ts";

const SECRET = "made-up-secret-0123456789";
const project = openProject({
  "a.txt": "one\n",
  "locked/b.txt": "two\nthree\n",
  ".gitattributes": "*.psd filter=lfs\n",
});
git(project.repo, "update-index", "--add", "--cacheinfo", `160000,${"1".repeat(40)},vendor`);
git(project.repo, "commit", "-qm", "Add a submodule");
const parent = git(project.repo, "rev-parse", "HEAD");
afterAll(project.close);

let count = 0;
async function buildTree(patch: string | Buffer) {
  const scratch = await createScratchRepository(
    path.join(project.root, `${count++}`),
    createGitHubAuth(project.env, ""),
    project.repo,
  );
  const rules = { required: false, allow: null, deny: ["locked"], maxFiles: null };
  return buildPatchedTree(scratch, parent, Buffer.from(patch), rules, createSecrets([SECRET]));
}

const createAddPatch = (file: string, text: string, mode = "100644") =>
  `diff --git a/${file} b/${file}\nnew file mode ${mode}\n--- /dev/null\n+++ b/${file}\n@@ -0,0 +1 @@\n+${text}\n` +
  (mode === "120000" ? "\\ No newline at end of file\n" : "");

test("builds the same tree as git for renames, modes, binaries, symlinks and unusual names", async () => {
  const clone = path.join(project.root, "clone");
  git(project.root, "clone", "-q", project.repo, clone);
  const script = String.raw`mv a.txt 'é "x".sh'; chmod +x *.sh; printf '\0\377\r\n' >bin; printf 'caf\351 \r\n' >latin
    mkdir d; ln -s ../locked/b.txt d/link; git add -A; git diff --cached --binary`;
  expect(await buildTree(execFileSync("sh", ["-c", script], { cwd: clone }))).toBe(git(clone, "write-tree"));
});

test.each([
  ["a denied path", createAddPatch("locked/c.txt", "x"), /changes\.deny/],
  [
    "a rename from a denied path",
    "diff --git a/locked/b.txt b/b.txt\nrename from locked/b.txt\nrename to b.txt\n",
    /changes\.deny/,
  ],
  ["a file in .git", createAddPatch(".git/hooks/pre-push", "x"), /invalid path/],
  ["a file in .git by another spelling", createAddPatch("d/.GIT./config", "x"), /invalid path/],
  ["a path outside the repository", createAddPatch("../x", "x"), /outside repository/],
  ["a symlink to the host", createAddPatch("link", "/etc/hostname", "120000"), /outside the working tree/],
  ["a symlink above the root", createAddPatch("d/link", "../../x", "120000"), /outside the working tree/],
  ["a symlink into .git", createAddPatch("link", ".git/config", "120000"), /outside the working tree/],
  [
    "a symlink through a symlink",
    createAddPatch("d/up", "..", "120000") + createAddPatch("link", "d/up/../x", "120000"),
    /outside the working tree/,
  ],
  ["a file in a submodule", createAddPatch("vendor/c.txt", "x"), /submodule vendor/],
  ["a new submodule", createAddPatch("other", `Subproject commit ${"2".repeat(40)}`, "160000"), /submodule other/],
  ["content for LFS", createAddPatch("art.psd", "raw"), /"lfs" filter/],
  [
    "content for a new LFS rule",
    createAddPatch("d/.gitattributes", "*.bin filter=lfs") + createAddPatch("d/a.bin", "raw"),
    /"lfs" filter/,
  ],
  ["a secret", createAddPatch("c.txt", `key = ${btoa(SECRET)}`), /contains a secret/],
  ["a secret after a carriage return", createAddPatch("c.txt", `x\r${SECRET}`), /contains a secret/],
  [
    "a patch for other content",
    "diff --git a/a.txt b/a.txt\n--- a/a.txt\n+++ b/a.txt\n@@ -1 +1 @@\n-zero\n+two\n",
    /does not apply/,
  ],
])("rejects %s", async (_name, patch, message) => {
  await expect(buildTree(patch)).rejects.toThrow(message);
});
