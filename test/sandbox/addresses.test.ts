import { expect, test } from "@jest/globals";
import { isPublicAddress } from "../../src/sandbox/network/addresses.ts";

test.each([
  ...["127.0.0.1", "127.9.9.9", "0.0.0.0", "10.1.2.3", "172.31.0.1", "192.168.1.1", "169.254.1.1", "100.64.0.1"],
  ...["198.18.0.1", "224.0.0.1", "255.255.255.255", "168.63.129.16", "0x7f.1", "2130706433", "not an address"],
  ...["::", "::1", "fe80::1%eth0", "fd00::1", "fec0::1", "ff02::1", "2001:db8::1", "2002:7f00:1::"],
  ...["::ffff:127.0.0.1", "::ffff:a00:1", "::7f00:1", "64:ff9b::10.0.0.1"],
])("%s is not public", (address) => {
  expect(isPublicAddress(address)).toBe(false);
});

test.each(["11.1.1.1", "172.32.0.1", "2a00::1", "::ffff:11.1.1.1", "64:ff9b::11.1.1.1"])("%s is public", (address) => {
  expect(isPublicAddress(address)).toBe(true);
});
