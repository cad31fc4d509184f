// Polls a sandbox's process count, memory and disk usage from outside, since an unprivileged user cannot use cgroups.
// Each has a cheap upper bound from host-wide counters, and is measured only when that bound exceeds the limit.

import fs from "node:fs";
import { tryReadFile, tryStat } from "../../lib/fs.ts";
import { getTotalMemoryBytes } from "../../lib/memory.ts";
import { SYSTEM_ENV, startProcess } from "../../lib/process.ts";
import { TaskTermination } from "../../transcript/termination.ts";
import { ignoreExitedProcessError, runIgnoringProcessExit } from "../processes.ts";
import type { ResourceLimits } from "../spec.ts";

const INTERVAL_MS = 200;
/** Node does not expose the page size. An overestimate only causes extra measurements. */
const MAX_PAGE_BYTES = process.arch === "x64" ? 4096 : 65_536;
const formatMegabytes = (bytes: number) => `${Math.round(bytes / 2 ** 20)} MB`;
const sumNumbers = (numbers: number[]) => numbers.reduce((total, value) => total + value, 0);

/** Read once per poll, for all sandboxes. A counter that the kernel does not provide is NaN. */
interface HostCounters {
  /** Processes and threads started since boot. */
  forkCount: number;
  /** Cumulative bytes of memory allocated since boot, including those since freed. */
  allocatedBytes: number;
  defaultMemoryLimit: number;
  getFreeDiskBytes(disk: Disk): number;
}

interface Disk {
  directory: string;
  device: number | undefined;
}

/** Polls all the sandboxes of a runner with one timer. */
export class Watchdog {
  readonly #checks = new Set<(host: HostCounters) => void>();
  #timer: NodeJS.Timeout | undefined;

  /** `pid` is the sandbox's executor. Returns the function that stops watching it. */
  watchSandbox(
    pid: number,
    limits: ResourceLimits,
    onLimitExceeded: (termination: TaskTermination) => void,
  ): () => void {
    const reportLimit = (amount: string, key: string) => {
      const detail = `The task's commands used more than ${amount}. If they need it, raise limits.${key}.`;
      if (this.#checks.has(checkLimits)) onLimitExceeded(new TaskTermination("resource_limit", detail));
    };
    const checkProcesses = createProcessCheck(`/proc/${pid}/root`, limits, reportLimit);
    const checkDisk = createDiskCheck(limits, reportLimit);
    const checkLimits = (host: HostCounters) => {
      checkProcesses(host);
      void checkDisk(host);
    };
    if (this.#checks.size === 0) this.#timer = setInterval(() => this.#checkAll(), INTERVAL_MS).unref();
    this.#checks.add(checkLimits);
    return () => {
      this.#checks.delete(checkLimits);
      if (this.#checks.size === 0) clearInterval(this.#timer);
    };
  }

  #checkAll(): void {
    const host = readHostCounters();
    for (const checkLimits of this.#checks) checkLimits(host);
  }
}

function readHostCounters(): HostCounters {
  const readCounter = (file: string, lines: RegExp) =>
    sumNumbers([...(tryReadFile(file) ?? "").matchAll(lines)].map((match) => Number(match[1]))) || Number.NaN;
  const freeBytesByDevice = new Map<number | string, number>();
  return {
    forkCount: readCounter("/proc/stat", /^processes (\d+)/gm),
    allocatedBytes: readCounter("/proc/vmstat", /^pgalloc_\w+ (\d+)/gm) * MAX_PAGE_BYTES,
    defaultMemoryLimit: 0.75 * getTotalMemoryBytes(),
    getFreeDiskBytes({ directory, device }) {
      const bytes = freeBytesByDevice.get(device ?? directory) ?? getDiskSpace(directory).free;
      // A just-removed directory also reports zero, so zero is not cached for the device.
      if (bytes > 0) freeBytesByDevice.set(device ?? directory, bytes);
      return bytes;
    },
  };
}

type ReportLimit = (amount: string, key: string) => void;

/** Lists the /proc directory of each of a sandbox's processes. */
function listProcesses(root: string): string[] {
  const names = runIgnoringProcessExit(() => fs.readdirSync(`${root}/proc`)) ?? [];
  return names.filter((name) => /^\d/.test(name)).map((name) => `${root}/proc/${name}`);
}

function getDiskSpace(directory: string) {
  const { bsize = 0, bavail = 0, blocks = 0, bfree = 0 } = runIgnoringProcessExit(() => fs.statfsSync(directory)) ?? {};
  return { free: bavail * bsize, used: (blocks - bfree) * bsize };
}

/** Reads anonymous RSS, which counts shared pages in full. The page cache is excluded, since it is reclaimable. */
function readResidentBytes(processDirectory: string): number | undefined {
  const status = runIgnoringProcessExit(() => fs.readFileSync(`${processDirectory}/status`, "latin1"));
  if (status === undefined) return undefined;
  return Number(/^RssAnon:\s*(\d+)/m.exec(status)?.[1] ?? 0) * 1024;
}

/** Reads anonymous PSS, which divides each shared page among its users. Slow: the kernel walks every page. */
async function readProportionalBytes(processDirectory: string): Promise<number> {
  const rollup = await fs.promises
    .readFile(`${processDirectory}/smaps_rollup`, "latin1")
    .catch(ignoreExitedProcessError);
  const kilobytes = /^Pss_Anon:\s*(\d+)/m.exec(rollup ?? "")?.[1];
  return kilobytes ? Number(kilobytes) * 1024 : (readResidentBytes(processDirectory) ?? 0);
}

/** Files in /dev/shm are stored in memory. */
const getSharedMemoryBytes = (root: string) => getDiskSpace(`${root}/dev`).used;

/**
 * Checks the process count and memory. Neither can have grown by more than the host-wide counters since the last
 * sample, so they are measured again only when that growth could exceed a limit.
 */
function createProcessCheck(root: string, limits: ResourceLimits, reportLimit: ReportLimit) {
  let lastSample: { host: HostCounters; processes: number; bytes: number } | undefined;
  let isMeasuring = false;
  const measureMemory = async (limit: number) => {
    isMeasuring = true;
    const exceedsLimit = async () =>
      sumNumbers(await Promise.all(listProcesses(root).map(readProportionalBytes))) + getSharedMemoryBytes(root) >
      limit;
    // Measure twice: if a worker exits during the scan, its shared pages are counted again in the other processes.
    if ((await exceedsLimit()) && (await exceedsLimit())) reportLimit(`${formatMegabytes(limit)} of memory`, "memory");
    isMeasuring = false;
  };
  return (host: HostCounters) => {
    const memoryLimit = limits.memoryBytes ?? host.defaultMemoryLimit;
    const isBoundWithinLimits =
      lastSample &&
      lastSample.processes + host.forkCount - lastSample.host.forkCount <= limits.processes &&
      lastSample.bytes + host.allocatedBytes - lastSample.host.allocatedBytes <= memoryLimit;
    if (isBoundWithinLimits) return;
    lastSample = undefined;
    const processes = listProcesses(root);
    if (processes.length > limits.processes) return reportLimit(`${limits.processes} processes`, "processes");
    if (isMeasuring) return;
    const sizes = processes.map(readResidentBytes);
    const bytes = sumNumbers(sizes.map((size) => size ?? 0)) + getSharedMemoryBytes(root);
    if (bytes > memoryLimit) return void measureMemory(memoryLimit);
    // A process that forks and exits during the scan hides its memory, so discard the sample if the list changed.
    const isComplete = sizes.length > 0 && !sizes.includes(undefined) && `${listProcesses(root)}` === `${processes}`;
    if (isComplete) lastSample = { host, processes: processes.length, bytes };
  };
}

function createDiskCheck({ diskDirectory, diskBytes }: ResourceLimits, reportLimit: ReportLimit) {
  const disk = { directory: diskDirectory, device: tryStat(diskDirectory)?.dev };
  let freeWhenMeasured = getDiskSpace(diskDirectory).free;
  const limit = diskBytes ?? freeWhenMeasured / 2;
  let used = 0;
  let isMeasuring = false;
  return async (host: HostCounters) => {
    // Other programs use the disk too, so the loss of free space is only an upper bound.
    const free = host.getFreeDiskBytes(disk);
    freeWhenMeasured = Math.max(freeWhenMeasured, free);
    if (isMeasuring || used + freeWhenMeasured - free <= limit) return;
    isMeasuring = true;
    // `du` fails on a file that it cannot read, but still prints the sum of the rest.
    const { stdout } = await startProcess("du", ["-skx", diskDirectory], { env: SYSTEM_ENV, reject: false });
    used = Number.parseInt(stdout, 10) * 1024 || 0;
    freeWhenMeasured = free;
    isMeasuring = false;
    const note = diskBytes ? "" : ", which is half of what was free in scratch space (RUNNER_SCRATCH)";
    if (used > limit) reportLimit(`${formatMegabytes(limit)} of disk${note}`, "disk");
  };
}
