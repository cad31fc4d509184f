// A transcript stores its task with secrets masked, so a command or a setting read from it may differ from the original.

import fs from "node:fs";
import path from "node:path";
import type { Secrets } from "../lib/secrets.ts";
import type { Task } from "./task.ts";

/** Lists the task's commands, and the `env` entries that they run with. */
const listCommands = ({ setup, transform, checks, sandbox }: Task) =>
  [setup.run, transform, checks, setup.env, sandbox.env].flat();
const hasMaskMarker = (command: string) => command.includes("***");
const getMarkerFile = (directory: string) => path.join(directory, ".commands-as-written");

/** Writes a marker file if every `***` in the task's commands is literal, and not a masked secret. */
export function markUnmaskedCommands(task: Task, secrets: Secrets, directory: string): void {
  const commands = listCommands(task);
  if (commands.some(hasMaskMarker) && !commands.some(secrets.isFoundIn)) fs.writeFileSync(getMarkerFile(directory), "");
}

/** Returns a command or an `env` entry of a saved task that masking may have changed. */
export const findMaskedCommand = (saved: Task, directory: string): string | undefined =>
  fs.existsSync(getMarkerFile(directory)) ? undefined : listCommands(saved).find(hasMaskMarker);

/** Returns the name of an MCP server of a saved task whose settings contain a masked secret. */
export const findMaskedServer = (saved: Task): string | undefined =>
  Object.entries(saved.mcpServers).find(([, server]) => hasMaskMarker(JSON.stringify(server)))?.[0];
