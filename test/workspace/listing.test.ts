import { expect, test } from "@jest/globals";
import * as fc from "fast-check";
import {
  countFilesUnder,
  findEntry,
  iterateChildren,
  iterateEntriesUnder,
  type ListingEntry,
  updateEntries,
} from "../../src/workspace/snapshot/listing.ts";

// Characters that sort just before and after "/", where the bounds of a directory are error-prone.
const name = fc.string({ unit: fc.constantFrom(..."a.0-\t\xe9"), minLength: 1, maxLength: 2 });
const file = fc.array(name, { minLength: 1, maxLength: 3 }).map((parts) => parts.join("/"));
const entry = fc.constantFrom<ListingEntry>(
  { kind: "stored", mode: "100644", objectId: "aa" },
  { kind: "stored", mode: "120000", objectId: "bb" },
  { kind: "deferred", statSignature: "1 2 3.5 4" },
);
const changes = fc.array(fc.tuple(file, fc.option(entry, { nil: undefined })), {
  maxLength: 60,
  size: "max",
});

test("a listing is equivalent to a sorted map after any sequence of changes", async () => {
  await fc.assert(
    fc.property(fc.array(changes), fc.oneof(fc.constant(""), name), (rounds, directory) => {
      const listing = rounds.reduce((text, round) => updateEntries(text, new Map(round)), "");
      const expectedEntries = new Map(rounds.flat());
      const prefix = directory && `${directory}/`;
      const expectedInDirectory = [...expectedEntries]
        .filter(([path, entry]) => entry && path.startsWith(prefix))
        .sort(([a], [b]) => (a < b ? -1 : 1));
      expect([...expectedEntries.keys()].map((path) => findEntry(listing, path))).toEqual([
        ...expectedEntries.values(),
      ]);
      expect([...iterateEntriesUnder(listing, directory)]).toEqual(expectedInDirectory);
      expect(countFilesUnder(listing, directory)).toBe(expectedInDirectory.length);
      const children = new Set(
        expectedInDirectory.map(([path]) => prefix + path.slice(prefix.length).replace(/\/.*/s, "/")),
      );
      expect(
        [...iterateChildren(listing, directory)].map(({ child, first }) => (child === first ? child : `${child}/`)),
      ).toEqual([...children]);
    }),
    { seed: 1 },
  );
});
