import { Readable } from "node:stream";
import { createInflate } from "node:zlib";
import { type ArchiveScanner, createArchiveScanner, isArchive } from "../lib/archives.ts";
import { ignoreError } from "../lib/errors.ts";
import { fromGitPath, toGitPath } from "../lib/git-paths.ts";
import type { Secrets } from "../lib/secrets.ts";
import { hasAddedLine, listChangedLines } from "./changed-lines.ts";
import { parseFileChanges } from "./file-changes.ts";
import type { ChangeSign } from "./hunks.ts";
import { getBinaryData, iterateLineBlocks, iterateLines, type PatchedFile, parseGitPatch } from "./parse.ts";

const BASE85 = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";
const DIGIT_VALUES = Uint8Array.from({ length: 128 }, (_, code) => BASE85.indexOf(String.fromCharCode(code)));
const BLOCK_BYTES = 1 << 16;
const MAX_INFLATED_BYTES = 1 << 30;

/** Resolves to the content of a blob that a patch refers to. */
type ReadBlob = (id: string) => Promise<Buffer>;

interface SecretSearch {
  secrets: Secrets;
  scanArchive: ArchiveScanner;
  readBlob: ReadBlob | undefined;
}

/** Yields a binary file's deflated new content. Each data line is a length character followed by base 85. */
function* decodeBase85Blocks(part: PatchedFile): Generator<Buffer> {
  const data = getBinaryData(part);
  const blockSize = Math.min(BLOCK_BYTES, 4 * data.length + 4);
  let [block, usedBytes] = [Buffer.alloc(blockSize), 0];
  for (const line of iterateLines(data.subarray(data.indexOf("\n") + 1))) {
    if (!line) break;
    for (let offset = 1; offset < line.length; offset += 5) {
      let word = 0;
      for (let digit = offset; digit < offset + 5; digit++)
        word = word * 85 + (DIGIT_VALUES[line.charCodeAt(digit)] ?? 0);
      usedBytes = block.writeUInt32BE(word >>> 0, usedBytes);
      if (usedBytes < blockSize) continue;
      yield block;
      [block, usedBytes] = [Buffer.alloc(blockSize), 0];
    }
  }
  yield block.subarray(0, usedBytes);
}

/** A delta has the new bytes in fragments of at most 127, without an archive's headers, so the whole file is searched. */
async function isSecretAddedByDelta(part: PatchedFile, { secrets, scanArchive, readBlob }: SecretSearch) {
  if (!readBlob || getBinaryData(part).toString("latin1", 0, 6) !== "delta ") return false;
  async function containsSecret(id: string | undefined) {
    const content = id && (await readBlob?.(id).catch(ignoreError));
    return !!content && (secrets.isFoundIn(content) || scanArchive(part.file.path, content) === "contains_secret");
  }
  const [change] = parseFileChanges([part]);
  return (await containsSecret(change?.after?.id)) && !(await containsSecret(change?.before?.id));
}

async function isSecretInBinary(part: PatchedFile, { secrets, scanArchive }: SecretSearch): Promise<boolean> {
  const inflated = createInflate({ chunkSize: BLOCK_BYTES });
  // A secret may span two blocks.
  const overlap = secrets.maxSecretBytes;
  let [window, inflatedBytes] = [Buffer.alloc(0), 0];
  let archiveBlocks: Buffer[] | undefined;
  for await (const block of Readable.from(decodeBase85Blocks(part)).pipe(inflated)) {
    if (inflatedBytes === 0 && isArchive(part.file.path, block)) archiveBlocks = [];
    archiveBlocks?.push(block);
    window = Buffer.concat([window.subarray(Math.max(0, window.length - overlap)), block]);
    if (secrets.isFoundIn(window)) return true;
    inflatedBytes += block.length;
    if (inflatedBytes > MAX_INFLATED_BYTES) throw new Error("A binary file in the patch is over 1 GiB.");
  }
  return !!archiveBlocks && scanArchive(part.file.path, Buffer.concat(archiveBlocks)) === "contains_secret";
}

/** Masks the secrets in the added lines of `block`. Returns the same buffer if there are none. */
function maskAddedLines(block: Buffer, secrets: Secrets): Buffer {
  if (!secrets.isFoundIn(block.toString())) return block;
  const text = block.toString("latin1");
  const masked = text.replace(/(?<=^|\n)\+[^\n]*/g, (line) =>
    secrets.isFoundIn(fromGitPath(line)) ? toGitPath(secrets.mask(fromGitPath(line))) : line,
  );
  return masked === text ? block : Buffer.from(masked, "latin1");
}

/** Returns the chunks of a section with added secrets masked, or no chunks if they cannot be masked. */
async function maskSection(part: PatchedFile, search: SecretSearch): Promise<Buffer[]> {
  const { secrets, scanArchive } = search;
  const { file, bytes } = part;
  if (file.kind !== "delete" && secrets.isFoundIn(file.path)) return [];
  if (file.additions === null)
    return (await isSecretInBinary(part, search)) || (await isSecretAddedByDelta(part, search)) ? [] : [bytes];
  const hasSecretInDataUrl = (line: string) => scanArchive("", Buffer.from(line, "latin1")) === "contains_secret";
  if (bytes.includes(";base64,") && hasAddedLine(part, hasSecretInDataUrl)) return [];
  if (!secrets.isFoundIn(bytes)) return [bytes];
  const blocks = [...iterateLineBlocks(bytes)];
  const masked = blocks.map((block) => maskAddedLines(block, secrets));
  return masked.every((block, index) => block === blocks[index]) ? [bytes] : masked;
}

const MASK_PATTERN = /\*\*\*/g;
/** Markdown's bold italics. */
const EMPHASIS_PATTERN = /(?<![\w*])\*\*\*(?=[\p{L}\d])[^*]*[^\s*]\*\*\*(?!\w)/gu;
const CONTEXT_LENGTH = 12;

const decodeChangedLines = (part: PatchedFile, sign: ChangeSign) => listChangedLines(part, sign).map(fromGitPath);

/** Returns the text before and after each mask in `line`, without spaces and quotes, which a formatter may change. */
function findMaskContexts(line: string): { before: string; after: string }[] {
  const stripFormatting = (text: string) => text.replace(/[\s"'`]/g, "");
  return Array.from(line.matchAll(MASK_PATTERN), ({ index }) => ({
    before: stripFormatting(line.slice(Math.max(0, index - 200), index)).slice(-CONTEXT_LENGTH),
    after: stripFormatting(line.slice(index + 3, index + 200)).slice(0, 1),
  }));
}

/** Finds the files in which a mask replaces a secret, because the agent wrote back the masked text that it read. */
function findOverwrittenSecrets(parts: PatchedFile[], secrets: Secrets): PatchedFile[] {
  const partsWithMask = parts.filter(({ bytes }) => bytes.includes("***"));
  if (partsWithMask.length === 0) return [];
  const partsWithSecret = parts.filter(({ bytes }) => secrets.isFoundIn(bytes));
  const removedSecrets = partsWithSecret.flatMap((part) =>
    decodeChangedLines(part, "-")
      .filter((line) => secrets.isFoundIn(line))
      .map(secrets.mask)
      .flatMap((line) => findMaskContexts(line).map((context) => ({ ...context, line, part }))),
  );
  if (removedSecrets.length === 0) return [];
  return partsWithMask.filter((part) => {
    const oldLines = new Set(decodeChangedLines(part, "-").map((line) => line.trim()));
    const newLines = decodeChangedLines(part, "+").filter((line) => !oldLines.has(line.trim()));
    if (newLines.some((line) => removedSecrets.some((removed) => removed.line === line && removed.part === part)))
      return true;
    const masks = newLines.flatMap((line) => findMaskContexts(line.replace(EMPHASIS_PATTERN, "_")));
    return masks.some((added) =>
      removedSecrets.some((removed) => {
        const hasMatchingSuffix = added.after === removed.after || !/[\w*]/.test(added.after);
        if (removed.before && added.before === removed.before && hasMatchingSuffix) return true;
        return removed.part === part && added.before.at(-1) === removed.before.at(-1) && added.after === removed.after;
      }),
    );
  });
}

/** Masks the secrets that `patch` adds. Also returns the files that added one, and those where a mask replaced one. */
export async function maskPatch(patch: Buffer, secrets: Secrets, readBlob?: ReadBlob) {
  const parts = parseGitPatch(patch);
  const maskedSections: Buffer[][] = [];
  const search = { secrets, scanArchive: createArchiveScanner(secrets), readBlob };
  for (const part of parts) maskedSections.push(await maskSection(part, search));
  const leaking = parts
    .filter(({ bytes }, index) => bytes !== maskedSections[index]?.[0])
    .map(({ file }) => secrets.mask(file.path));
  return {
    patch: leaking.length ? Buffer.concat(maskedSections.flat()) : patch,
    parts: parts.filter((_, index) => maskedSections[index]?.length),
    leaking,
    overwritten: findOverwrittenSecrets(parts, secrets).map(({ file }) => secrets.mask(file.path)),
  };
}
