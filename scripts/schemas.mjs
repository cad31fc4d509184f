// Writes schemas/ from the zod types.
import fs from "node:fs";
import { buildJsonSchemas } from "../src/bin/schemas.ts";

fs.mkdirSync("schemas", { recursive: true });
for (const [name, schema] of Object.entries(buildJsonSchemas())) {
  fs.writeFileSync(`schemas/${name}.schema.json`, `${JSON.stringify(schema, null, 2)}\n`);
}
