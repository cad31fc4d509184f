import { computeSha256 } from "./hash.ts";

/** Marks `text` as data for the model. It cannot contain its own hash, so it cannot close the tag. */
export function wrapUntrusted(kind: string, text: string, note?: string): string {
  const tag = `untrusted_${kind}_${computeSha256(text, 16)}`;
  return `<${tag}${note ? ` note="${note}"` : ""}>\n${text}\n</${tag}>`;
}
