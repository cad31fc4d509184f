// Keeps the secrets that only setup receives out of the files that the agent inherits from it.

import path from "node:path";
import { tryReadFile } from "../lib/fs.ts";
import { fromGitPath, type GitPath, joinNul } from "../lib/git-paths.ts";
import { findSecretsInVariable, listEncodedForms } from "../lib/secrets.ts";
import { SYMLINK_MODE } from "../patch/modes.ts";
import { isCredentialName } from "../sandbox/host/credential-files.ts";
import type { CheckoutSnapshot } from "../workspace/snapshot/checkout.ts";
import { findEntry } from "../workspace/snapshot/listing.ts";
import type { Workspace } from "../workspace/workspace.ts";
import type { CheckContext } from "./context.ts";
import script from "./remove-secrets.sh";

/** A short word or number also occurs by chance inside longer ones, so it is matched at word boundaries. */
const SHORT_WORD = /^(\d{1,15}|[A-Za-z]{1,15})$/;

/** Returns a regular expression that means the same to JavaScript and to `grep -E`. */
const toPattern = (text: string) =>
  SHORT_WORD.test(text) ? `\\b${text}\\b` : text.replace(/[\\.[()*+?{|^$]/g, "\\$&");

/** Removes the lines in which setup saved a secret, as `npm config set` does. `writtenFiles` are in the checkout. */
export async function removeSavedSecrets(
  { task, env, signal }: CheckContext,
  workspace: Workspace,
  writtenFiles: GitPath[],
) {
  const { checkout, unconfined } = workspace.config;
  if (unconfined) return;
  for (const secret of new Set(task.setup.env.flatMap((name) => findSecretsInVariable(name, env[name])))) {
    // Grep matches line by line, and `listEncodedForms` also lists each line of a multiline secret.
    const patterns = listEncodedForms(secret).flatMap((form) => (form.includes("\n") ? [] : toPattern(form)));
    if (patterns.length === 0) continue;
    const regex = new RegExp(patterns.join("|"));
    const files = [".git/config", ...writtenFiles]
      .filter((file) => file.split("/").length <= 2 || isCredentialName(path.posix.basename(file)))
      .filter((file) => !regex.test(readOriginalText(checkout, file)));
    const args = [`${checkout.takenAt / 1000}`, checkout.head ?? "", ...patterns];
    await workspace.runScript(script, { args, input: joinNul(files), signal });
  }
}

/** Reads `file` as commands saw it before setup. Empty if it is not in the starting tree. */
function readOriginalText({ root, files, configs, encrypted }: CheckoutSnapshot, file: GitPath): string {
  const hostFile = path.join(root, fromGitPath(file));
  const entry = findEntry(files, file);
  const isSymlink = entry?.kind === "stored" && entry.mode === SYMLINK_MODE;
  const isVisible = !!entry && !isSymlink && !encrypted.includes(file);
  return configs[hostFile] ?? ((isVisible && tryReadFile(hostFile)) || "");
}
