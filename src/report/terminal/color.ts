import { styleText } from "node:util";
import type { Env } from "../../lib/env.ts";
import { sanitizeLogText } from "../../lib/text.ts";
import type { Tone } from "../format.ts";

const FORMATS = { good: "green", warn: "yellow", bad: "red", bold: "bold", dim: "dim" } as const;

/** Sanitizes untrusted text for a terminal or log, and applies `style` if color is enabled. */
export type Colorizer = (style: Tone | "bold" | "dim", untrusted: string) => string;

export const createColorizer =
  (useColor: boolean): Colorizer =>
  (style, untrusted) =>
    useColor && untrusted && style !== "plain"
      ? styleText(FORMATS[style], sanitizeLogText(untrusted), { validateStream: false })
      : sanitizeLogText(untrusted);

export const supportsColor = (stream: NodeJS.WriteStream, env: Env): boolean =>
  Boolean(stream.isTTY) && !env.NO_COLOR && env.TERM !== "dumb";
