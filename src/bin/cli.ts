#!/usr/bin/env node
import { enableCompileCache } from "node:module";
import path from "node:path";

const { XDG_CACHE_HOME, HOME } = process.env;
const cacheHome = XDG_CACHE_HOME || (HOME && path.join(HOME, ".cache"));
// Node's default is in the shared temporary directory, where another user could plant code.
if (cacheHome) enableCompileCache(path.join(cacheHome, "runner/code"));

process.setMaxListeners(0);
// The cache applies only to files that are loaded after it is enabled.
void import("../cli/main.ts");
