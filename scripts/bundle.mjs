// Bundles src/ into dist/ as CommonJS, which Node loads faster than ES modules. `import()` creates a lazy chunk.

import fs from "node:fs";
import path from "node:path";
import { build } from "rolldown";
import { buildPage } from "./bundle-page.mjs";
import { collectNotices } from "./notices.mjs";
import { selfContained } from "./self-contained.mjs";

// V8 stores ASCII source in half the memory, and parses it faster.
const MINIFY = { compress: true, mangle: true, codegen: { asciiOnly: true } };

const notices = collectNotices();
const plugins = [notices.plugin, selfContained];
const bundle = (input, output) =>
  build({
    input,
    plugins,
    platform: "node",
    transform: { target: "node24" },
    moduleTypes: { ".sh": "text", ".md": "text" },
    resolve: { alias: { "string-width": path.resolve("src/bin/text-width.ts") } },
    // Yargs references `import.meta.resolve` for a config file feature that the CLI does not use.
    checks: { emptyImportMeta: false },
    // Some libraries distinguish their errors by class name.
    output: { dir: "dist", format: "cjs", dynamicImportInCjs: false, minify: MINIFY, keepNames: true, ...output },
  });

fs.rmSync("dist", { recursive: true, force: true });
await bundle({ cli: "src/bin/cli.ts", action: "src/bin/action.ts" }, { chunkFileNames: "[name].chunk.js" });
await bundle({ "apply-patch": "src/bin/apply-patch.ts" });
fs.writeFileSync("dist/report-page.html", await buildPage(plugins));
fs.writeFileSync("dist/licenses.txt", `${notices.formatText()}\n`);
fs.writeFileSync("dist/package.json", '{ "type": "commonjs" }\n');
fs.chmodSync("dist/cli.js", 0o755);
await import("./schemas.mjs");
