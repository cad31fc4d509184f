import { ignoreError } from "./errors.ts";

/** Defers `dispose` on `stack`. If it fails, the error is only logged, so it cannot replace the scope's result. */
export function deferIgnoringErrors(stack: AsyncDisposableStack, dispose: () => unknown): void {
  stack.defer(async () => void (await Promise.try(dispose).catch(ignoreError)));
}
