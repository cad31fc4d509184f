import { truncateMiddleBytes } from "../../lib/truncate.ts";
import type { Policy } from "../../task/config/config.ts";
import { matchesAllowRule, matchesDenyRule } from "./rules.ts";
import { type CommandCall, scanCommand } from "./scan.ts";

export interface CommandDecision {
  granted: boolean;
  reason: string;
}

const createDenial = (reason: string): CommandDecision => ({ granted: false, reason });
const formatCode = (text: string) => `\`${truncateMiddleBytes(text, 200)}\``;
const formatCall = ({ assignments, words }: CommandCall) =>
  formatCode([...assignments, ...words].map(({ text }) => text).join(" "));

/** Applies the policy to `command`. Not a security boundary: rules cannot see what a script or a program runs. */
export function evaluateCommandPolicy(command: string, { approval, commands }: Policy): CommandDecision {
  const { calls, opaque, parseError } = scanCommand(command);
  for (const text of commands.deny) {
    const [rule] = scanCommand(text).calls;
    const call = rule && calls.find((candidate) => matchesDenyRule(rule, candidate));
    if (!call) continue;
    const hint = call.words.every(({ isLiteral }) => isLiteral)
      ? "Do the task without it."
      : "If its expansions have other values, replace them with literals.";
    return createDenial(`${formatCall(call)} matches the rule ${formatCode(text)} of policy.commands.deny. ${hint}`);
  }
  if (parseError)
    return createDenial(`policy.commands cannot evaluate a command that does not parse: ${parseError}. Fix it.`);
  if (approval !== "untrusted") return { granted: true, reason: "No rule of policy.commands.deny matches." };

  if (opaque) {
    return createDenial(
      `policy.approval is untrusted, and policy.commands.allow cannot evaluate ${formatCode(opaque)}. Use plain commands, with no expansion, loop or redirection to a file.`,
    );
  }
  const rules = commands.allow.flatMap((text) => scanCommand(text).calls);
  const unlistedCall = calls.find(
    (call) => !isShellWrapper(call) && !rules.some((rule) => matchesAllowRule(rule, call)),
  );
  if (!unlistedCall) return { granted: true, reason: "Every part matches policy.commands.allow." };
  return createDenial(
    `policy.approval is untrusted, and ${formatCall(unlistedCall)} matches no rule of policy.commands.allow: ${commands.allow.map(formatCode).join(", ") || "there are none"}.`,
  );
}

/** `bash -c script` needs no rule, since each call in the script is evaluated. */
function isShellWrapper({ assignments, words }: CommandCall): boolean {
  const [shell, option] = words.map(({ text }) => text);
  const isPlain = assignments.length === 0 && words.length === 3 && words.every(({ isLiteral }) => isLiteral);
  return isPlain && /^((\/usr)?\/bin\/)?(ba)?sh -l?c$/.test(`${shell} ${option}`);
}
