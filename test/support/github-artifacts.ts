// A fake of the service that @actions/artifact calls: Twirp methods, and blob storage for the zip files.
import type http from "node:http";
import type { GitHubState } from "./github-routes.ts";

/** Creates an ACTIONS_RUNTIME_TOKEN. The client reads the run id from its `scp` claim. */
export const createRuntimeToken = (run: number) =>
  `e30.${Buffer.from(JSON.stringify({ scp: `Actions.Results:${run}:job` })).toString("base64url")}.made-up`;

export function createArtifactService({ artifacts }: GitHubState, origin: string) {
  const getBlobUrl = (id: number) => `${origin}/blobs/all/${id}.zip`;

  return (method: string, url: URL, rawBody: Buffer, response: http.ServerResponse) => {
    const storedArtifact = artifacts.find(({ id }) => getBlobUrl(id) === origin + url.pathname);
    if (storedArtifact && method === "GET")
      return void response.writeHead(200, { "content-type": "zip" }).end(storedArtifact.zip);
    if (storedArtifact) {
      if (url.searchParams.get("comp") === "block") storedArtifact.zip = Buffer.concat([storedArtifact.zip, rawBody]);
      return void response.writeHead(201).end();
    }
    const sendJson = (status: number, value: object) =>
      void response.writeHead(status, { "content-type": "application/json" }).end(JSON.stringify(value));
    if (!url.pathname.startsWith("/twirp/")) return sendJson(404, {});
    const body = JSON.parse(`${rawBody}`);
    const run = Number(body.workflow_run_backend_id);
    const namedArtifact = artifacts.find((artifact) => artifact.run === run && artifact.name === body.name);
    switch (url.pathname.split("/").at(-1)) {
      case "CreateArtifact":
        if (namedArtifact)
          return sendJson(409, { code: "already_exists", msg: "an artifact with this name already exists" });
        artifacts.push({ id: artifacts.length + 1, name: body.name, run, zip: Buffer.alloc(0) });
        return sendJson(200, { ok: true, signed_upload_url: getBlobUrl(artifacts.length) });
      case "FinalizeArtifact":
        return sendJson(200, { ok: true, artifact_id: `${namedArtifact!.id}` });
      case "GetSignedArtifactURL":
        return sendJson(200, { signed_url: getBlobUrl(namedArtifact!.id) });
      default: {
        const matches = artifacts.filter(
          (artifact) => artifact.run === run && (!body.id_filter || `${artifact.id}` === body.id_filter),
        );
        const ids = { workflow_run_backend_id: `${run}`, workflow_job_run_backend_id: "job" };
        return sendJson(200, {
          artifacts: matches.map(({ id, name }) => ({ ...ids, database_id: `${id}`, name, size: "1" })),
        });
      }
    }
  };
}
