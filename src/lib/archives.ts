// Searches compressed data for secrets. Formats are recognized by signature, except Brotli, which has none.

import zlib from "node:zlib";
import type { Secrets } from "./secrets.ts";

const MAX_NESTING_DEPTH = 8;
const MAX_STREAM_BYTES = 256 << 20;
/** For all the files of one scanner. */
const MAX_TOTAL_BYTES = 1 << 30;
/** The minimum that an entry counts toward `MAX_TOTAL_BYTES`, which bounds the entry count. */
const MIN_ENTRY_BYTES = 4096;
const MAX_COMPRESSION_RATIO = 1 << 15;
/** Makes a truncated stream yield its readable part. The value is the same for zlib, Zstandard and Brotli. */
const PARTIAL_FLUSH = zlib.constants.Z_PARTIAL_FLUSH;

const ZIP_ENTRY_SIGNATURE = "PK\x03\x04";
const ZIP_END_SIGNATURE = "PK\x05\x06";
const ZIP_END_BYTES = 22;
const ZIP_HEADER_BYTES = 30;
const ZIP_METHOD = { stored: 0, deflate: 8 };
const TAR_BLOCK_BYTES = 512;
/** gzip, and zlib with its usual window size. */
const DEFLATE_SIGNATURES = ["\x1f\x8b\x08", "\x78\x01", "\x78\x9c", "\x78\xda"];
const ZSTD_SIGNATURE = "\x28\xb5\x2f\xfd";
/** Compressed formats that Node cannot decode. */
const UNSUPPORTED_SIGNATURES = Object.values({
  xz: "\xfd7zXZ\0",
  lzma: "\x5d\0\0",
  lzip: "LZIP\x01",
  bzip2: "BZh",
  sevenZip: "7z\xbc\xaf\x27\x1c",
  rar: "Rar!\x1a\x07",
  lz4: "\x04\x22\x4d\x18",
  lzop: "\x89LZO",
  compress: "\x1f\x9d",
  parallelZstd: "\x50\x2a\x4d\x18",
  cab: "MSCF\0",
  deb: "!<arch>\ndebian",
  rpm: "\xed\xab\xee\xdb",
  squashfs: "hsqs",
  gitPack: "PACK\0",
  gitBundle2: "# v2 git bundle",
  gitBundle3: "# v3 git bundle",
});
/** A zip or gzip file in a data URL, as in Playwright's HTML report. */
const DATA_URL_PATTERN = /;base64,((?:UEsDB|H4sI)[A-Za-z0-9+/]*)/g;

/** `uninspectable`: no secret was found, but some data is encrypted, corrupt, unsupported or over a limit. */
type ScanResult = "clean" | "contains_secret" | "uninspectable";
export type ArchiveScanner = (name: string, content: Buffer) => ScanResult;

/** A file in an archive, or the output of a decompressor. Undefined if it cannot be read. */
type Entry = { name: string; content: Buffer } | undefined;
type Decoder = (input: Buffer, options: { maxOutputLength: number; finishFlush: number }) => Buffer;
type Decompress = (decode: Decoder, input: Buffer) => { content: Buffer; consumedBytes: number } | undefined;

const hasSignature = (content: Buffer, signature: string, offset = 0) =>
  offset >= 0 && content.toString("latin1", offset, offset + signature.length) === signature;

/** Whether the file `name`, whose first bytes are `head`, is compressed or an archive. */
export const isArchive = (name: string, head: Buffer): boolean =>
  !iterateEntries(name, head, () => undefined).next().done;

/** Returns a function that searches the compressed data in a file, but not the file's own bytes. */
export function createArchiveScanner(secrets: Secrets): ArchiveScanner {
  let remainingBytes = MAX_TOTAL_BYTES;

  const decompress: Decompress = (decode, input) => {
    const maxOutputLength = Math.min(MAX_STREAM_BYTES, remainingBytes);
    try {
      // With `info`, the result includes the engine, which the type declarations omit.
      const options = { maxOutputLength, finishFlush: PARTIAL_FLUSH, info: true };
      const result = decode(input, options) as unknown as { buffer: Buffer; engine: zlib.Zlib };
      remainingBytes -= result.buffer.length;
      return { content: result.buffer, consumedBytes: result.engine.bytesWritten };
    } catch {
      // The size of the discarded output is unknown, so its upper bound counts.
      remainingBytes -= Math.min(maxOutputLength, input.length * MAX_COMPRESSION_RATIO);
      return undefined;
    }
  };

  function scanEntries(name: string, content: Buffer, depth: number): ScanResult {
    let result: ScanResult = "clean";
    for (const entry of iterateEntries(name, content, decompress)) {
      if (entry && secrets.isFoundIn(entry.content)) return "contains_secret";
      remainingBytes -= MIN_ENTRY_BYTES;
      if (remainingBytes <= 0 || depth >= MAX_NESTING_DEPTH) return "uninspectable";
      const entryResult = entry ? scanEntries(entry.name, entry.content, depth + 1) : "uninspectable";
      if (entryResult === "contains_secret") return entryResult;
      if (entryResult !== "clean") result = entryResult;
    }
    return result;
  }

  return (name, content) => scanEntries(name, content, 0);
}

function* iterateEntries(name: string, content: Buffer, decompress: Decompress): Generator<Entry> {
  const startsWith = (signature: string) => hasSignature(content, signature);
  // A self-extracting or executable zip file has a prefix.
  const isZip =
    startsWith(ZIP_ENTRY_SIGNATURE) || hasSignature(content, ZIP_END_SIGNATURE, content.length - ZIP_END_BYTES);
  if (hasSignature(content, "ustar", 257)) yield* iterateTarEntries(content);
  else if (DEFLATE_SIGNATURES.some(startsWith)) yield* iterateFrames(zlib.unzipSync, content, decompress);
  else if (startsWith(ZSTD_SIGNATURE)) yield* iterateFrames(zlib.zstdDecompressSync, content, decompress);
  else if (UNSUPPORTED_SIGNATURES.some(startsWith)) yield undefined;
  else if (isZip) yield* iterateZipEntries(content, decompress);
  else if (name.endsWith(".br")) yield* iterateFrames(zlib.brotliDecompressSync, content, decompress);
  else if (content.includes(";base64,"))
    for (const [, base64 = ""] of content.toString("latin1").matchAll(DATA_URL_PATTERN))
      yield { name: "", content: Buffer.from(base64, "base64") };
}

/** A decoder may stop after the first of several concatenated frames. */
function* iterateFrames(decode: Decoder, content: Buffer, decompress: Decompress): Generator<Entry> {
  // `tar` pads its compressed output with zeros.
  const endOffset = content.findLastIndex((byte) => byte !== 0) + 1;
  for (let offset = 0; offset < endOffset;) {
    const frame = decompress(decode, content.subarray(offset));
    yield frame && { name: "", content: frame.content };
    offset += frame?.consumedBytes || Infinity;
  }
}

function* iterateTarEntries(archive: Buffer): Generator<Entry> {
  for (let offset = 0; offset < archive.length; offset += TAR_BLOCK_BYTES) {
    if (!hasSignature(archive, "ustar", offset + 257)) continue;
    const name = archive.toString("latin1", offset, offset + 100).replace(/\0.*/s, "");
    const size = Math.abs(Number.parseInt(archive.toString("latin1", offset + 124, offset + 136), 8)) || 0;
    yield { name, content: archive.subarray(offset + TAR_BLOCK_BYTES, offset + TAR_BLOCK_BYTES + size) };
    offset += Math.ceil(size / TAR_BLOCK_BYTES) * TAR_BLOCK_BYTES;
  }
}

/** Reads the local headers, since the central directory may be missing or omit an entry. */
function* iterateZipEntries(archive: Buffer, decompress: Decompress): Generator<Entry> {
  const findHeader = (from: number) => {
    const offset = archive.indexOf(ZIP_ENTRY_SIGNATURE, from, "latin1");
    return offset < 0 ? archive.length : offset;
  };
  for (let offset = findHeader(0); offset + ZIP_HEADER_BYTES <= archive.length; offset = findHeader(offset)) {
    const isEncrypted = archive.readUInt16LE(offset + 6) & 1;
    const method = isEncrypted ? undefined : archive.readUInt16LE(offset + 8);
    const declaredSize = archive.readUInt32LE(offset + 18);
    const nameEnd = offset + ZIP_HEADER_BYTES + archive.readUInt16LE(offset + 26);
    const name = archive.toString("latin1", offset + ZIP_HEADER_BYTES, nameEnd);
    offset = nameEnd + archive.readUInt16LE(offset + 28);
    if (method === ZIP_METHOD.stored) {
      // A streamed or Zip64 entry has no size in this field.
      const endOffset = declaredSize > 0 && declaredSize < 0xffffffff ? offset + declaredSize : findHeader(offset);
      yield { name, content: archive.subarray(offset, endOffset) };
      offset = endOffset;
    } else {
      const stream =
        method === ZIP_METHOD.deflate ? decompress(zlib.inflateRawSync, archive.subarray(offset)) : undefined;
      yield stream && { name, content: stream.content };
      offset += stream?.consumedBytes ?? 0;
    }
  }
}
