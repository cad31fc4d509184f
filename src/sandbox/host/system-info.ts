// The parts of /sys from which programs read their CPU and memory limits. The rest is excluded: it exposes the host's
// network addresses, serial numbers, disks and firmware.

import fs from "node:fs";
import path from "node:path";
import { listDirectory, tryReadFile } from "../../lib/fs.ts";
import type { Mount } from "../spec.ts";

const CPU_AND_MEMORY = ["/sys/devices/system/cpu", "/sys/devices/system/node"];
const CGROUPS = "/sys/fs/cgroup";
const V1_CONTROLLERS = ["cpu", "cpuset", "memory", "pids"];

export function listSystemInfoMounts(): Mount[] {
  const directories = CPU_AND_MEMORY.filter(fs.existsSync).map((directory) => ({
    source: directory,
    target: directory,
  }));
  return [...directories, ...listCurrentCgroups()].map((mount) => ({ ...mount, writable: false }));
}

/** Lists the runner's cgroups. The sandbox has a cgroup namespace, so programs expect each at its hierarchy's root. */
function listCurrentCgroups(): Pick<Mount, "source" | "target">[] {
  const isV2 = fs.existsSync(`${CGROUPS}/cgroup.controllers`);
  const lines = tryReadFile("/proc/self/cgroup")?.matchAll(/^\d+:([^:]*):(.*)$/gm) ?? [];
  return [...lines].flatMap(([, controllers = "", group = ""]) => {
    const hierarchies = controllers.split(",").filter((name) => (isV2 ? name === "" : V1_CONTROLLERS.includes(name)));
    return hierarchies.flatMap((name) => {
      const target = path.join(CGROUPS, name);
      // A container may have its cgroup mounted at the root of the hierarchy.
      const source = [path.join(target, path.resolve("/", group)), target].find(fs.existsSync);
      // A cgroup with children would expose the names and usage of the host's other services.
      return source && !listDirectory(source).some((entry) => entry.isDirectory()) ? [{ source, target }] : [];
    });
  });
}
