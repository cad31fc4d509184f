import { ignoreError } from "../lib/errors.ts";
import { POLL_INTERVAL_MS } from "./protocol.ts";

/** A longer gap between Redis responses counts as an outage. */
const OUTAGE_THRESHOLD_MS = 2000;

/**
 * Tracks how long Redis has been available since the last outage. Leases and locks cannot be renewed during an
 * outage, so their expiry then does not mean that the holder has died. `probeRedis` runs on a timer, one call at a
 * time, and must wait for a response from Redis.
 */
export function watchOutages(probeRedis: () => Promise<unknown>) {
  let lastResponseMs = performance.now();
  let lastOutageMs = -Infinity;
  let isProbing = false;
  const detectOutage = () => {
    if (performance.now() - lastResponseMs > OUTAGE_THRESHOLD_MS) lastOutageMs = performance.now();
  };
  const timer = setInterval(async () => {
    if (isProbing) return;
    isProbing = true;
    await probeRedis().catch(ignoreError);
    detectOutage();
    [lastResponseMs, isProbing] = [performance.now(), false];
  }, POLL_INTERVAL_MS).unref();
  return {
    hasMinimumUptime(ms: number): boolean {
      detectOutage();
      return performance.now() - lastOutageMs >= ms;
    },
    stop: () => clearInterval(timer),
  };
}

export type OutageMonitor = ReturnType<typeof watchOutages>;
