import os from "node:os";

/** Returns the machine's memory, or the container's limit if that is lower. */
export const getTotalMemoryBytes = (): number => Math.min(os.totalmem(), process.constrainedMemory() || Infinity);
