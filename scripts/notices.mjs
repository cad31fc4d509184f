// Collects the licence notices of every package bundled into dist/.
import fs from "node:fs";
import path from "node:path";

export function collectNotices() {
  const directories = new Set();
  return {
    plugin: {
      name: "notices",
      renderChunk(_code, { moduleIds }) {
        for (const id of moduleIds) directories.add(/^.*\/node_modules\/(@[^/]+\/)?[^/]+/.exec(id)?.[0]);
      },
    },
    formatText: () =>
      [...new Set([...directories].filter(Boolean).map(formatNotice))].sort().join(`\n\n${"-".repeat(80)}\n\n`),
  };
}

function formatNotice(directory) {
  const { name, version, license } = JSON.parse(fs.readFileSync(path.join(directory, "package.json"), "utf8"));
  const files = fs.readdirSync(directory).filter((file) => /^(licen[cs]e|notice|copying)/i.test(file));
  const texts = files.sort().map((file) => fs.readFileSync(path.join(directory, file), "utf8").trim());
  return [`${name} ${version} (${license ?? "no licence stated"})`, ...texts].join("\n\n");
}
