import assert from "node:assert/strict";
import { test } from "node:test";
import { settle } from "./bill.js";
import { split } from "./split.js";

test("splits in proportion", () => {
  assert.deepEqual(split(1000, [3, 1]), [750, 250]);
});

test("gives a spare cent to the share that lost most", () => {
  assert.deepEqual(split(100, [1, 2]), [33, 67]);
});

test("charges nothing for a weight of zero", () => {
  assert.deepEqual(split(500, [0, 1, 1]), [0, 250, 250]);
});

test("refuses a fraction of a cent", () => {
  assert.throws(() => split(9.99, [1, 1]), TypeError);
});

test("collects the whole tip", () => {
  const owed = settle({ seat1: 2400, seat2: 2400, seat3: 2400 }, 1000);
  assert.deepEqual(owed, { seat1: 2734, seat2: 2733, seat3: 2733 });
});
