import type { RunScript } from "../../sandbox/sandbox.ts";
import { splitIntoBatches } from "./batches.ts";
import inspectScript from "./inspect.sh";
import { PatchError } from "./parse.ts";

/** Describes a path's target, following symlinks. */
export interface PathInfo {
  kind: "file" | "directory" | "special" | "missing";
  isLink: boolean;
  /** Device and inode: equal for two paths to the same file. */
  identity?: string;
  size: number;
}

const KINDS = ["file", "directory", "special"] as const;

/** `paths` must be absolute, so that none is parsed as an option. */
export async function inspectPaths(runScript: RunScript, paths: Iterable<string>): Promise<Map<string, PathInfo>> {
  const entries = new Map<string, PathInfo>();
  for (const args of splitIntoBatches(paths, (path) => Buffer.byteLength(path))) {
    const lines = (await runScript(inspectScript, { args })).toString().split("\n");
    let nextStatIndex = args.length;
    for (const [index, path] of args.entries()) {
      const [kindName, link] = lines[index]?.split(" ") ?? [];
      const kind = KINDS.find((candidate) => candidate === kindName) ?? "missing";
      const [identity, size = 0] = (kind === "file" && lines[nextStatIndex++]?.split(" ")) || [];
      entries.set(path, { kind, isLink: link !== undefined, identity, size: Number(size) });
    }
  }
  return entries;
}

/** Reads regular files, given their sizes. */
export async function readFiles(runScript: RunScript, sizes: Map<string, number>): Promise<Map<string, Buffer>> {
  const contents = new Map<string, Buffer>();
  for (const files of splitIntoBatches(sizes, ([path]) => Buffer.byteLength(path))) {
    const total = files.reduce((sum, [, size]) => sum + size, 0);
    const args = files.map(([path]) => path);
    const bytes = await runScript('exec cat "$@"', { args, maxBytes: total + 1 });
    if (bytes.length !== total) throw new PatchError("A file changed while it was read. Stop what is writing to it.");
    let offset = 0;
    for (const [path, size] of files) {
      contents.set(path, bytes.subarray(offset, offset + size));
      offset += size;
    }
  }
  return contents;
}
