import type { Transport } from "@modelcontextprotocol/client";

/** A connection to one server, local or remote. */
export interface McpConnection {
  transport: Transport;
  /** Returns the tail of a local server's stderr, once the server has stopped. */
  getStderr?(): string;
  close(): Promise<void>;
}
