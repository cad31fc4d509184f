import type { CommandModule } from "yargs";
import { InvalidInputError } from "../../lib/errors.ts";
import { sanitizeLogText } from "../../lib/text.ts";
import { loadConfig } from "../../task/config/load.ts";
import { listConfigAccess, trustConfig } from "../../task/config/trust.ts";

export const trustCommand: CommandModule = {
  command: "trust",
  describe: "Let tasks inherit the host variables and ports in ./runner.yaml",
  builder: (yargs) => yargs.example("$0 trust", "Consent until the file's variables, ports or hosts change"),
  handler() {
    const config = loadConfig({ cwd: process.cwd(), env: process.env });
    if (!config.defaults)
      throw new InvalidInputError(`${process.cwd()} has no runner.yaml with \`defaults\` to trust.`);
    trustConfig(config, process.env);
    const entries = listConfigAccess(config).map((entry) => `  ${entry}\n`);
    const summary = `Tasks in this directory may now inherit:\n${entries.join("")}`;
    process.stdout.write(sanitizeLogText(entries.length > 0 ? summary : "The defaults request no access.\n"));
  },
};
