// Bundles and imports task-entry.ts, once for each jest worker.
import fs from "node:fs";
import path from "node:path";
import { build } from "rolldown";

const ROOT = path.resolve(import.meta.dirname, "../..");
let taskEntry;

async function importTaskEntry() {
  // In node_modules, so that the bundle's imports of packages resolve.
  using directory = fs.mkdtempDisposableSync(path.join(ROOT, "node_modules/.task-entry-"));
  const file = path.join(directory.path, "task-entry.mjs");
  await build({
    input: path.join(import.meta.dirname, "task-entry.ts"),
    platform: "node",
    external: /^[^./]/,
    moduleTypes: { ".sh": "text", ".md": "text" },
    // The source locates apply-patch.js and report-page.html beside its own bundle.
    transform: { define: { "import.meta.dirname": JSON.stringify(path.join(ROOT, "dist")) } },
    output: { file, codeSplitting: false },
  });
  return await import(file);
}

export function loadTaskEntry() {
  taskEntry ??= importTaskEntry();
  return taskEntry;
}
