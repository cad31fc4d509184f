import { tryLstat, tryReadFile } from "../../lib/fs.ts";

/** Whether the owner lacks write permission. A read-only checkout is copied, and the copy is made writable. */
export const isReadOnly = (directory: string): boolean => !((tryLstat(directory)?.mode ?? 0) & 0o200);

/** In a user namespace, an overlay cannot copy up a path whose owner or group is not mapped (EOVERFLOW). */
export function findOwnershipError(paths: (string | Buffer)[]): string | undefined {
  const [uid, gid] = [process.getuid?.(), process.getgid?.()];
  const foreignPath = paths.find((file) => {
    const stats = tryLstat(file);
    return stats && (stats.uid !== uid || stats.gid !== gid);
  });
  return (
    foreignPath &&
    `${foreignPath} belongs to another user or group. Run as its owner, or change that with \`chown -R\`.`
  );
}

/** Returns why the checkout cannot be an overlay's lower layer, with a hint, or undefined if it can. */
export function findOverlayIncompatibility({
  root,
  commonDir,
}: {
  root: string;
  commonDir: string;
}): string | undefined {
  if (isReadOnly(root)) return `${root} is read-only. Make it writable with \`chmod -R u+w\`.`;
  const ownershipError = findOwnershipError([root, commonDir]);
  if (ownershipError) return ownershipError;
  const escapedRoot = root.replace(/[ \t\n\\]/g, (char) => `\\${char.charCodeAt(0).toString(8).padStart(3, "0")}`);
  return tryReadFile("/proc/self/mountinfo")?.includes(` ${escapedRoot}/`)
    ? `Something is mounted inside ${root}, which an overlay would not show. Mount it elsewhere.`
    : undefined;
}
