import os from "node:os";

// Below level 1, a bash whose stdin is a socket, as Node's pipes are, takes that for ssh and runs the user's ~/.bashrc.
process.env.SHLVL = "1";

const swcOptions = {
  jsc: { parser: { syntax: "typescript" }, target: "esnext", experimental: { keepImportAttributes: true } },
  module: { type: "es6" },
};

const defineProject = (displayName, testRegex) => ({
  displayName,
  testRegex,
  roots: ["<rootDir>/test"],
  extensionsToTreatAsEsm: [".ts"],
  transform: {
    "\\.(sh|md)$": "<rootDir>/test/support/text-transform.js",
    "\\.ts$": ["@swc/jest", swcOptions],
  },
});

export default {
  // A file's suffix selects its project. See docs/testing.md.
  projects: [
    defineProject("unit", /(?<!\.integration|\.e2e)\.test\.ts$/.source),
    defineProject("integration", /\.integration\.test\.ts$/.source),
    defineProject("e2e", /\.e2e\.test\.ts$/.source),
  ],
  testTimeout: 120_000,
  maxConcurrency: 4,
  // A worker grows with each test file, and the cost of starting a process grows with the memory of its parent.
  workerIdleMemoryLimit: "200MB",
  // Most tests wait on processes, and some on timers, so even two cores keep four busy.
  maxWorkers: Math.max(4, os.availableParallelism() - 1),
};
