import { expect, test } from "@jest/globals";
import * as fc from "fast-check";
import { PatchError, parsePatch } from "../../../src/tools/apply-patch/parse.ts";
import { formatPatch } from "../../support/model-steps.ts";

const clean = formatPatch("*** Add File: a", "+x", "*** Update File: b", "@@ c", "-d", "+e");

test.each([
  ["CRLF", clean.replaceAll("\n", "\r\n")],
  ["a BOM", `\ufeff${clean}`],
  ["padded markers", `\n ${clean.replace(/^\*\*\*.*/gm, " $& ")}\n`],
  ["a here-document", `<<'EOF'\n${clean}EOF\n`],
  ["the full command", `apply_patch <<PATCH\n${clean}PATCH`],
  ["blank lines", clean.replace(/\n(\*\*\* (Add|Update)|@@)/g, "\n\n$1")],
  ["an environment", clean.replace("\n", "\n*** Environment ID: 1\n")],
])("a patch with %s parses like the canonical form", (_, patch) => {
  expect(parsePatch(patch)).toEqual(parsePatch(clean));
});

test.each([
  [`\`\`\`\n${clean}\`\`\``, /first line must be/],
  ["*** Begin Patch\n*** Add File: a\n+cut off", /last line must be/],
  [formatPatch(""), /is empty/],
  [clean + clean, /Line 8 .*End Patch/],
  [formatPatch("*** Add File: "), /path of a file/],
  [formatPatch("*** Add File: a", "x"), /Line 3 .*with "\+"/],
  [formatPatch("*** Delete File: a", "-x"), /no body/],
  [formatPatch("*** Update File: a", "*** Move to: b", "@@"), /no lines follow/],
  [formatPatch("*** Update File: a", "@@", "@@", "+x"), /no lines/],
  [formatPatch("*** Update File: a", "@@ -1,2 +1,2 @@", "+x"), /without line numbers/],
  [formatPatch("*** Update File: a", "+x", "\\ No newline at end of file"), /Line 4 .*start every line/],
  [formatPatch("*** Update File: a", "+x", "*** End of File", "+y"), /expected "@@"/],
])("%j is rejected", (patch, message) => {
  expect(() => parsePatch(patch)).toThrow(message);
});

test("any sequence of lines either parses or throws PatchError", async () => {
  const headers = ["Add File: a", "Update File: a", "Delete File: a", "Move to: b", "End of File"].map(
    (end) => `*** ${end}`,
  );
  const line = fc.oneof(fc.constantFrom(...headers, "@@", "@@ a", "+a", "-a", " a", ""), fc.string({ maxLength: 3 }));
  await fc.assert(
    fc.property(fc.array(line), (lines) => {
      try {
        const chunks = parsePatch(formatPatch("*** Update File: a", ...lines)).flatMap(
          (operation: any) => operation.chunks ?? [],
        );
        return chunks.every((chunk) => chunk.lines.length > 0);
      } catch (error) {
        return error instanceof PatchError;
      }
    }),
    { seed: 1, numRuns: 1000 },
  );
});
