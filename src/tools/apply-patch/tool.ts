import * as z from "zod";
import { defineTool, type Tool } from "../tool.ts";
import { applyOperations, describePatchFailure, type ResolvedOperation, resolvePaths } from "./apply.ts";
import { parsePatch } from "./parse.ts";

const DESCRIPTION = `Edit files with a patch, applied whole or not at all. Paths are relative to the working directory.
*** Begin Patch
*** Add File: new.py
+each line of the file
*** Delete File: old.py
*** Update File: app.py
*** Move to: main.py
@@ def greet():
 context line
-removed line
+added line
*** End Patch
"Move to" is optional. Start each chunk with @@, alone or with one whole line from above the change; no line numbers. Give about 3 lines of context on each side, each after one space. Put chunks in file order, and name a file once.`;

const GRAMMAR = String.raw`start: "*** Begin Patch\n" (add | delete | update)+ "*** End Patch" "\n"?
add: "*** Add File: " PATH ADDED*
delete: "*** Delete File: " PATH
update: "*** Update File: " PATH ("*** Move to: " PATH change* | change+)
change: CHANGE | "*** End of File\n"
PATH: /.+\n/
ADDED: /\+.*\n/
CHANGE: /(@@|[-+ ]).*\n|\n/`;

export const createApplyPatchTool = (): Tool =>
  defineTool({
    name: "apply_patch",
    description: DESCRIPTION,
    grammar: GRAMMAR,
    input: z.object({ input: z.string() }),
    async run({ input: patch }, { sandbox, cwd, startItem }) {
      const startFileChange = (operations: ResolvedOperation[]) =>
        startItem({ type: "file_change", changes: operations.flatMap(listChangedPaths), status: "in_progress" });
      let completeItem: ReturnType<typeof startFileChange> | undefined;
      try {
        const operations = resolvePaths(parsePatch(patch), cwd);
        completeItem = startFileChange(operations);
        // No abort signal: once writing starts, the patch must complete or roll back.
        const summary = await applyOperations(operations, sandbox.runScript);
        completeItem({ status: "completed", patch });
        return summary;
      } catch (error) {
        const message = describePatchFailure(error);
        (completeItem ?? startFileChange([]))({ status: "failed", patch, error: message });
        return message;
      }
    },
  });

function listChangedPaths({ kind, from, to }: ResolvedOperation): { path: string; kind: ResolvedOperation["kind"] }[] {
  if (from === to) return [{ path: from, kind }];
  return [
    { path: from, kind: "delete" },
    { path: to, kind: "add" },
  ];
}
