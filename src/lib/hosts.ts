const normalizeHost = (host: string): string =>
  host
    .toLowerCase()
    .replace(/\.$/, "")
    .replace(/^\[(.*)\]$/, "$1");

/** Matches `host` against `patterns`. `*.example.com` matches every subdomain, but not example.com itself. */
export function matchHost(patterns: readonly string[], host: string): "exact" | "wildcard" | undefined {
  const name = normalizeHost(host);
  const normalizedPatterns = patterns.map(normalizeHost);
  if (normalizedPatterns.includes(name)) return "exact";
  const matchesWildcard = (pattern: string) =>
    pattern === "*" || (pattern.startsWith("*.") && name.endsWith(pattern.slice(1)));
  return normalizedPatterns.some(matchesWildcard) ? "wildcard" : undefined;
}
