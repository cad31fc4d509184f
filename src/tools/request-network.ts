import * as z from "zod";
import { matchHost } from "../lib/hosts.ts";
import type { Policy } from "../task/config/config.ts";
import { defineTool, InvalidToolCallError, type Tool } from "./tool.ts";

/** Available when `policy.approval` is `on-request`. Calls `allowHost` if `policy.network` matches the host. */
export const createRequestNetworkTool = (policy: Policy, allowHost: (host: string) => void): Tool =>
  defineTool({
    name: "request_network",
    description: "Ask for network access to one host. Policy answers at once, and its answer is final.",
    input: z.object({ host: z.string().describe("Such as example.com"), reason: z.string() }),
    run(input, { emit, startItem }) {
      const host = parseHost(input.host);
      const granted = matchHost(policy.network ?? [], host) !== undefined;
      const reason = `${host} is ${granted ? "" : "not "}within policy.network`;
      emit({ type: "approval", kind: "network", subject: host, granted, reason });
      if (granted) {
        allowHost(host);
        return `Granted: commands can now reach ${host}.`;
      }
      const message = `Refused: ${reason}. Do the task without it, or give up and name the host.`;
      startItem({ type: "error", message })({});
      return message;
    },
  });

/** Also accepts a URL or `host:port`, which models send too. */
function parseHost(text: string): string {
  const url = text.includes("://") ? text : `https://${text.trim()}`;
  const host = URL.canParse(url) ? new URL(url).hostname : "";
  if (!/^([\w.-]+|\[[\da-f:]+\])$/.test(host)) throw new InvalidToolCallError("Give one host name, with no wildcard.");
  return host;
}
