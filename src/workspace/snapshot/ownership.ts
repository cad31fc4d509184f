// Finds a path in the checkout that an overlay cannot write, because it has another owner or group.

import fs from "node:fs";
import path from "node:path";
import { runIgnoringErrors } from "../../lib/errors.ts";
import { collectAncestorDirectories, type GitPath, toFsPath, toGitPath } from "../../lib/git-paths.ts";
import { findOwnershipError } from "../../sandbox/host/overlay-support.ts";
import type { CheckoutSnapshot } from "./checkout.ts";
import { listDeferredFiles, listFilesUnder } from "./listing.ts";

/** About 2,000 files, or 10 ms of `lstat`. */
const MAX_FULL_SCAN_LISTING_BYTES = 150_000;

/** Checks the starting tree, and the ignored paths that are not hidden, without their contents. */
export function findCheckoutOwnershipError(checkout: CheckoutSnapshot): string | undefined {
  const relativePaths = [...listCandidateFiles(checkout), ...checkout.ignored];
  const hiddenPaths = new Set(checkout.credentials.map(toGitPath));
  const rootPath = toGitPath(checkout.root);
  return findOwnershipError(
    [...collectAncestorDirectories(relativePaths), ...relativePaths]
      .map((file) => `${rootPath}/${file}`)
      .filter((file) => !hiddenPaths.has(file))
      .map(toFsPath),
  );
}

/** A large checkout relies on git's index for its committed files. That misses a `chown` since git last wrote it. */
function listCandidateFiles({ files, repositories, uncommittedStats }: CheckoutSnapshot): GitPath[] {
  const needsFullScan =
    files.length <= MAX_FULL_SCAN_LISTING_BYTES || repositories.some(({ gitDir }) => mayIndexForeignFile(gitDir));
  return needsFullScan ? listFilesUnder(files, "") : [...uncommittedStats.keys(), ...listDeferredFiles(files)];
}

/** In every index version, an entry has its mode, uid and gid as consecutive 32-bit big-endian integers. */
function mayIndexForeignFile(gitDir: string): boolean {
  const index = runIgnoringErrors(() => fs.readFileSync(path.join(gitDir, "index"), "latin1")) ?? "";
  const ownerPattern = [process.getuid?.() ?? 0, process.getgid?.() ?? 0]
    .map((id) => id.toString(16).padStart(8, "0").replace(/../g, "\\x$&"))
    .join("");
  // Matches mode 100644 or 100755. Another field with the same bytes only costs a full scan.
  return new RegExp(String.raw`\x00\x00\x81[\xa4\xed](?!${ownerPattern})`).test(index);
}
