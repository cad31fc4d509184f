// Parses the header of a patch section. Reading only the header avoids copying a large section.

import type { PatchedFile } from "../../patch/parse.ts";

/** Enough for two quoted paths of maximum length, and the mode lines that follow. */
const MAX_HEADER_BYTES = 1 << 16;

const readHeader = ({ bytes }: PatchedFile) => bytes.toString("latin1", 0, MAX_HEADER_BYTES);

/** Returns the mode after the patch, or before it for a deletion. Git omits the mode of a pure rename. */
export const getFileMode = (part: PatchedFile): string =>
  /^(?:new (?:file )?mode|deleted file mode|index \S+) (\d+)$/m.exec(readHeader(part))?.[1] ?? "100644";

export const becomesExecutable = (part: PatchedFile): boolean => /^new mode 100755$/m.test(readHeader(part));
