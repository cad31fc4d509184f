import { SYSTEM_ENV, startProcess } from "./process.ts";

/**
 * Removes directories that are no longer in use, regardless of their permissions. A large tree takes seconds, so the
 * removal continues if the runner exits.
 */
export function removeTree(...directories: string[]): Promise<unknown> {
  // Only directories change mode, since a file may be a hard link to a user's file. An unreadable directory is
  // changed immediately, so that find can descend into it.
  const makeWritable = String.raw`find "$@" -type d \( ! -perm -500 -exec chmod u+rwx {} \; -o -exec chmod u+w {} + \)`;
  const script = `rm -rf -- "$@" || { ${makeWritable}; rm -rf -- "$@"; }`;
  return startProcess("sh", ["-c", script, "sh", ...directories], {
    cwd: "/",
    env: SYSTEM_ENV,
    stdio: "ignore",
    reject: false,
  });
}
