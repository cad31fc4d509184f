import manifest from "../../package.json" with { type: "json" };

export const RUNNER_VERSION: string = manifest.version;
export const USER_AGENT = `runner/${RUNNER_VERSION}`;
