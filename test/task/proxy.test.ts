import { expect, test } from "@jest/globals";
import { getProxyUrl } from "../../src/lib/proxy.ts";

const PROXY = "http://proxy.test:3128";

test.each<[string, Record<string, string>, string | undefined]>([
  ["https://a.test", { HTTPS_PROXY: PROXY }, PROXY],
  ["http://a.test", { HTTPS_PROXY: PROXY }, undefined],
  ["http://a.test", { http_proxy: "proxy.test:3128", HTTP_PROXY: "other.test" }, PROXY],
  ["https://a.test", { HTTPS_PROXY: "", ALL_PROXY: PROXY }, PROXY],
  ["http://localhost:8080", { ALL_PROXY: PROXY }, undefined],
  ["http://127.0.0.1", { ALL_PROXY: PROXY }, undefined],
])("selects the proxy for %s with %j", (url, env, proxy) => {
  expect(getProxyUrl(new URL(url), env)).toBe(proxy);
});

test.each(["*", "b.a.test", "x, A.test", ".a.test", "*.a.test", "a.test:443"])(
  "NO_PROXY=%s bypasses the proxy",
  (NO_PROXY) => {
    expect(getProxyUrl(new URL("https://b.a.test"), { HTTPS_PROXY: PROXY, NO_PROXY })).toBeUndefined();
  },
);

test.each(["", "est", "c.a.test", "a.test:8443"])("NO_PROXY=%s does not bypass the proxy", (NO_PROXY) => {
  expect(getProxyUrl(new URL("https://b.a.test"), { HTTPS_PROXY: PROXY, NO_PROXY })).toBe(PROXY);
});
