// The repository in which the example workflows run.

import fs from "node:fs";
import path from "node:path";
import { CLI, readText } from "../support/project.ts";

export const EXAMPLES = path.join(CLI, "../../examples");

export const FILES = {
  "package.json": { name: "app", scripts: { test: "grep right a.txt" } },
  "package-lock.json": { name: "app", lockfileVersion: 3, packages: { "": { name: "app" } } },
  ".gitignore": "node_modules\n",
  "a.txt": "right\n",
  "packages/api/README.md": "old\n",
  "packages/web/README.md": "old\n",
  ...Object.fromEntries(
    fs.readdirSync(`${EXAMPLES}/tasks`).map((name) => [`.github/tasks/${name}`, readText(EXAMPLES, "tasks", name)]),
  ),
};
