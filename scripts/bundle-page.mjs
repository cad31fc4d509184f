// Builds the prefix of report.html: the script and styles, with a Content Security Policy that allows only those.
import { createHash } from "node:crypto";
import fs from "node:fs";
import { build } from "rolldown";

const PAGE = "src/report/html/page";
const STYLES = ["base", "parts", "overview", "timeline", "code", "result", "print"];

const computeCspHash = (text) => `'sha256-${createHash("sha256").update(text).digest("base64")}'`;

export async function buildPage(plugins) {
  const { output } = await build({
    input: `${PAGE}/main.tsx`,
    platform: "browser",
    tsconfig: `${PAGE}/tsconfig.json`,
    plugins,
    write: false,
    output: { format: "iife", minify: true },
  });
  // The HTML parser interprets `<!--` and `</script` even inside a script's string literals.
  const script = output[0].code.replace(/<(?=!--|\/script)/gi, "\\x3C");
  const sheets = STYLES.map((name) => fs.readFileSync(`${PAGE}/styles/${name}.css`, "utf8"));
  const style = sheets.join("").replace(/\s+/g, " ");
  const policy = `default-src 'none'; script-src ${computeCspHash(script)}; style-src ${computeCspHash(style)}; base-uri 'none'; form-action 'none'`;
  // The fallback message precedes the styles and the script, so that it is displayed wherever the file is truncated.
  return `<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="${policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<title>runner report</title>
<body>
<p id="fallback" class="empty">Loading the report. If this message stays, the file is truncated, or the browser cannot run its JavaScript. <code>runner report</code> rebuilds it from the output directory, and summary.json has the results.</p>
<style>${style}</style>
<script>${script}</script>
`;
}
