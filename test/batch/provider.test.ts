import { expect, test } from "@jest/globals";
import { requireApiKeys } from "../../src/batch/provider.ts";
import { loadConfig } from "../../src/task/config/load.ts";

test.each([undefined, "", " \n"])("OpenAI with the API key %j exits with 2", (apiKey) => {
  const config = loadConfig({ cwd: "/nonexistent", env: {} });
  const expectedError = { exitCode: 2, message: expect.stringContaining("OPENAI_API_KEY is not set") };
  expect(() => requireApiKeys({ config, env: {}, apiKey })).toThrow(expect.objectContaining(expectedError));
});
