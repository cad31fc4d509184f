/** Replaces lone surrogates, which truncating a string can leave. The APIs reject a request that contains one. */
export function replaceLoneSurrogates(json: string): string {
  if (!json.includes("\\ud")) return json;
  return json.replace(/\\\\|\\ud[89a-f][0-9a-f]{2}/g, (match) => (match === "\\\\" ? match : "\ufffd"));
}

export const toWellFormedJson = (value: unknown): string => replaceLoneSurrogates(JSON.stringify(value));
