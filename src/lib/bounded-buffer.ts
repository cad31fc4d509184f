const MAX_DOUBLING_BYTES = 4 << 20;

/** Accumulates chunks up to `maxBytes`. Concatenating them at the end would take twice the memory. */
export function createBoundedBuffer(maxBytes: number) {
  let [buffer, size] = [Buffer.alloc(0), 0];
  return {
    add(chunk: Buffer): void {
      const start = size;
      size += chunk.length;
      if (size > maxBytes) return;
      if (size > buffer.length) {
        // The kernel allocates a page only when it is first written.
        const larger = Buffer.alloc(size > MAX_DOUBLING_BYTES ? maxBytes : 2 * size);
        buffer.copy(larger, 0, 0, start);
        buffer = larger;
      }
      chunk.copy(buffer, start);
    },
    /** Returns undefined if the total exceeded `maxBytes`. */
    getBytes: () => (size > maxBytes ? undefined : buffer.subarray(0, size)),
  };
}
