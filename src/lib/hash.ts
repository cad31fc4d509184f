import { createHash } from "node:crypto";

/** Returns the first `length` hex digits. Names on GitHub and on disk derive from it, so it must not change. */
export const computeSha256 = (content: string | Uint8Array, length = 64): string =>
  createHash("sha256").update(content).digest("hex").slice(0, length);
