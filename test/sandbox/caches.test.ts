import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { expect, test } from "@jest/globals";
import { findCaches } from "../../src/sandbox/host/caches.ts";
import { TOOL_HOME_VARIABLES } from "../../src/sandbox/host/environment.ts";

test.each(["YARN_CACHE_FOLDER", "PIP_CACHE_DIR", "UV_CACHE_DIR", "GOCACHE", "GOMODCACHE", "CCACHE_DIR"])(
  "%s relocates a cache, and commands inherit it",
  (name) => {
    using root = fs.mkdtempDisposableSync(path.join(os.tmpdir(), "caches-"));
    const caches = findCaches({ HOME: path.join(os.tmpdir(), "missing-home"), [name]: root.path });
    expect(caches.map(({ directory }) => directory)).toContain(root.path);
    expect(TOOL_HOME_VARIABLES).toContain(name);
  },
);
