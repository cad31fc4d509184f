import ipaddr from "ipaddr.js";

/** Azure, where GitHub's runners live, serves its host agent from an address that looks public. */
const AZURE_HOST_AGENT = "168.63.129.16";

/** False for loopback, link-local, private and every other special range, however the address is written. */
export function isPublicAddress(text: string): boolean {
  if (!ipaddr.isValid(text)) return false;
  const address = ipaddr.process(text);
  if (address instanceof ipaddr.IPv4) return address.range() === "unicast" && address.toString() !== AZURE_HOST_AGENT;
  // An IPv6-only network reaches IPv4 hosts through this prefix.
  if (address.range() === "rfc6052") return isPublicAddress(address.toByteArray().slice(12).join("."));
  return address.range() === "unicast" && address.match(ipaddr.IPv6.parseCIDR("2000::/3"));
}
