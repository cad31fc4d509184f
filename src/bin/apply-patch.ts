// The `apply_patch` command inside the sandbox, for a patch that is piped in or is part of a longer command.
import { text } from "node:stream/consumers";
import { applyOperations, describePatchFailure, resolvePaths } from "../tools/apply-patch/apply.ts";
import { runLocalScript } from "../tools/apply-patch/local-script.ts";
import { parsePatch } from "../tools/apply-patch/parse.ts";

async function main(args: string[]): Promise<void> {
  const patch = args[0] ?? (await text(process.stdin));
  if (args.length > 1 || patch.trim() === "") {
    console.error("Usage: apply_patch < file, or apply_patch '<the whole patch>'");
    process.exitCode = 2;
    return;
  }
  console.log(await applyOperations(resolvePaths(parsePatch(patch), process.cwd()), runLocalScript));
}

main(process.argv.slice(2)).catch((error) => {
  console.error(describePatchFailure(error));
  process.exitCode = 1;
});
