import { expect, test } from "@jest/globals";
import * as fc from "fast-check";
import { quoteShellWord } from "../../../src/lib/shell.ts";
import { extractPatchFromCommand } from "../../../src/tools/apply-patch/from-shell.ts";

const patch = "*** Begin Patch\n*** Add File: a\n+$HOME `id` it's\n EOF\n*** End Patch";

test.each([
  [`apply_patch <<EOF\n${patch}\nEOF`, null],
  [`\napplypatch<<"END"\n${patch}\nEND\n`, null],
  [`apply_patch <<EOF\n${patch}\nEOF`.replaceAll("\n", "\r\n"), null],
  [`# Add a file\napply_patch <<EOF # here\n${patch}\nEOF`, null],
  [`apply_patch <<- \\EOF\n${patch.replaceAll(/^/gm, "\t")}\n\tEOF`, null],
  [`apply_patch "${patch.replace("$", "\\$")}"`, null],
  [`cd pkg/api && apply_patch <<'EOF'\n${patch}\nEOF`, "pkg/api"],
  [`cd "my "app\\ 2 &&\n apply_patch ${quoteShellWord(patch)}`, "my app 2"],
])("%j is a patch", (command, dir) => {
  expect(extractPatchFromCommand(command)).toEqual({ dir, patch });
});

test.each([
  `apply_patch <<EOF\n${patch}\nEOF\nnpm test`,
  `apply_patch <<EOF\n${patch}\nEOF\napply_patch <<EOF\n${patch}\nEOF`,
  `apply_patch <<EOF && npm test\n${patch}\nEOF`,
  `apply_patch ${quoteShellWord(patch)}; ls`,
  `ls; apply_patch <<EOF\n${patch}\nEOF`,
  `cd a; apply_patch <<EOF\n${patch}\nEOF`,
  `cd "$dir" && apply_patch <<EOF\n${patch}\nEOF`,
  `cd ~/a && apply_patch <<EOF\n${patch}\nEOF`,
  `apply_patch <<EOF &\n${patch}\nEOF`,
  `cd a* && apply_patch <<EOF\n${patch}\nEOF`,
  'apply_patch "$(cat a.patch)"',
  "apply_patch < a.patch",
  "apply_patches",
])("%j is left to the shell", (command) => {
  expect(extractPatchFromCommand(command)).toBeUndefined();
});

test("extracts a quoted patch unchanged", async () => {
  await fc.assert(
    fc.property(fc.string({ unit: fc.constantFrom(..."'\"\\$`\n a😀") }), (text) => {
      const fullPatch = `*** Begin Patch\n${text}`;
      expect(extractPatchFromCommand(`apply_patch ${quoteShellWord(fullPatch)}`)?.patch).toBe(fullPatch);
    }),
    { seed: 1 },
  );
});
