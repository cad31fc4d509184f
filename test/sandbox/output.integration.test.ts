import fs from "node:fs";
import { expect, test } from "@jest/globals";
import * as fc from "fast-check";
import { createSecrets } from "../../src/lib/secrets.ts";
import { truncateMiddleBytes } from "../../src/lib/truncate.ts";
import { createOutputCollector } from "../../src/sandbox/output.ts";
import { useProjects } from "../support/project.ts";

const project = useProjects();
const SECRET = "SECRETSECRETSECRET-QQQQ";

test("for any chunking, truncation splits no secret or character, and the log is complete", async () => {
  const file = `${project().root}/log`;
  const segment = fc.oneof(
    fc.constant(SECRET),
    fc.tuple(fc.constantFrom("a", "é", "語", "😀"), fc.nat(9)).map(([char, count]) => char.repeat(count)),
  );
  await fc.assert(
    fc.property(
      fc.array(segment, { minLength: 1, maxLength: 9 }),
      fc.nat(3000),
      fc.integer({ min: 50, max: 70_000 }),
      (segments, times, size) => {
        const bytes = Buffer.from(`<${segments.join("").repeat(times)}>`);
        const output = createOutputCollector(createSecrets([SECRET]), { file, sandboxPath: "log" });
        for (let offset = 0; offset < bytes.length; offset += size) output.add(bytes.subarray(offset, offset + size));
        const text = output.end();
        expect(text).not.toMatch(/[A-Z\ufffd]/);
        expect(text).toMatch(/^<.*>$/s);
        if (text.includes("cut:")) expect(fs.readFileSync(file).equals(bytes)).toBe(true);
        else expect(text).toBe(bytes.toString().replaceAll(SECRET, "***"));
      },
    ),
    { seed: 1, numRuns: 100 },
  );
});

test("middle truncation keeps a prefix and a suffix within maxBytes", async () => {
  await fc.assert(
    fc.property(fc.string({ unit: "grapheme" }), fc.nat(30), (text, maxBytes) => {
      const [start = "", end = ""] = truncateMiddleBytes(text, maxBytes).split(
        /\n\[\.\.\. about \d+ bytes left out \.\.\.\]\n/,
      );
      expect(text.startsWith(start)).toBe(true);
      expect(text.endsWith(end)).toBe(true);
      expect(Buffer.byteLength(start + end)).toBeLessThanOrEqual(maxBytes);
    }),
    { seed: 1 },
  );
});
