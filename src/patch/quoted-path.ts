// C-style quoting of paths in patches. The HTML report bundles this module, so it must not use Node APIs.

const ESCAPES: Record<string, string> = { a: "\x07", b: "\b", f: "\f", n: "\n", r: "\r", t: "\t", v: "\v" };

/** Removes the quotes and escapes from a path in a patch header. `decode` converts each run of escaped bytes. */
export function unquotePath(name: string, decode: (bytes: Uint8Array) => string): string {
  const trimmed = name.replace(/\t$/, "");
  if (!trimmed.startsWith('"')) return trimmed;
  return trimmed
    .replace(/^"|"$/g, "")
    .replace(/((?:\\[0-7]{3})+)|\\(.)/g, (_, octal: string | undefined, letter: string) => {
      if (!octal) return ESCAPES[letter] ?? letter;
      return decode(Uint8Array.from(octal.slice(1).split("\\"), (byte) => Number.parseInt(byte, 8)));
    });
}

/** Returns `prefix + file`, quoted with octal escapes if `file`, a `GitPath`, has special bytes. */
export function quotePath(prefix: string, file: string): string {
  const escaped = file.replace(/[^\w./-]/g, (byte) => `\\${byte.charCodeAt(0).toString(8).padStart(3, "0")}`);
  return escaped === file ? prefix + file : `"${prefix}${escaped}"`;
}
