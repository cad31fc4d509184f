import { InvalidInputError } from "../lib/errors.ts";

const MAX_TASK_BYTES = 1 << 20;
const STDIN_PATH = "/dev/stdin";

/** Yargs drops `-` from a variadic positional, so replace it with /dev/stdin for the commands that take tasks. */
export const expandStdinArgument = (args: string[]): string[] =>
  /^(batch|validate)$/.test(args[0] ?? "") ? args.map((argument) => (argument === "-" ? STDIN_PATH : argument)) : args;

/** Reads all of stdin. Throws `overflowMessage` if it exceeds `maxBytes`. */
export async function readStdin(maxBytes: number, overflowMessage: string): Promise<Buffer> {
  const chunks: Buffer[] = [];
  let sizeBytes = 0;
  for await (const chunk of process.stdin) {
    sizeBytes += chunk.length;
    if (sizeBytes > maxBytes) throw new InvalidInputError(overflowMessage);
    chunks.push(chunk);
  }
  return Buffer.concat(chunks);
}

/** Splits the task arguments into file patterns and, if an argument refers to stdin, its content. */
export async function readTaskArguments(rawArguments: string[]): Promise<{ patterns: string[]; stdin?: Buffer }> {
  const patterns = rawArguments.filter((argument) => argument !== STDIN_PATH);
  if (patterns.length === rawArguments.length) return { patterns };
  if (process.stdin.isTTY)
    throw new InvalidInputError("- reads tasks from stdin, which is a terminal. Pipe a file to it.");
  const overflowMessage = "stdin exceeds the task file limit of 1 MiB. Split the tasks into several files.";
  return { patterns, stdin: await readStdin(MAX_TASK_BYTES, overflowMessage) };
}
