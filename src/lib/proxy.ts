import type { Env } from "./env.ts";

export const isLoopback = ({ hostname }: URL): boolean => /^(localhost|127(\.\d+){3}|\[::1\])$/.test(hostname);

/** Returns the proxy that `env` configures for `url`, if any. A NO_PROXY entry also matches its subdomains. */
export function getProxyUrl(url: URL, env: Env): string | undefined {
  const getVariable = (name: string) => env[name] || env[name.toUpperCase()];
  const proxy = getVariable(`${url.protocol.slice(0, -1)}_proxy`) || getVariable("all_proxy");
  const port = url.port || (url.protocol === "https:" ? "443" : "80");
  const host = url.hostname.replace(/^\[(.*)\]$/, "$1");
  const isExempt = (entry: string) =>
    entry === "*" ||
    [host, url.hostname, `${url.hostname}:${port}`].some((name) =>
      `.${name}`.endsWith(`.${entry.replace(/^\*?\./, "")}`),
    );
  const exemptions =
    getVariable("no_proxy")
      ?.toLowerCase()
      .match(/[^\s,]+/g) ?? [];
  if (!proxy || isLoopback(url) || exemptions.some(isExempt)) return undefined;
  return proxy.includes("://") ? proxy : `http://${proxy}`;
}
