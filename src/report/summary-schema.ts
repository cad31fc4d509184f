// Schema of summary.json. A run imports only the type, which avoids the cost of building the schema.
import * as z from "zod";
import { resultSchema, type TaskStatus } from "../transcript/events.ts";

const { status, usage, cache_hit_rate, cost, duration_ms, steps } = resultSchema.shape;
const countSchema = z.int().nonnegative();

export const summarySchema = z.object({
  version: z.literal(1),
  tasks: z.array(resultSchema),
  totals: z.object({
    exit_code: z.int().describe("The highest task exit code."),
    tasks: countSchema,
    statuses: z.object({
      ...(Object.fromEntries(status.options.map((name) => [name, countSchema])) as Record<
        TaskStatus,
        typeof countSchema
      >),
      running: countSchema.optional().describe("Present only in a report of a batch that is still running."),
    }),
    verified: countSchema.describe("Tasks whose result is `verified`."),
    replayed: countSchema.describe("Tasks whose model replies came from a recording."),
    steps,
    usage,
    cache_hit_rate,
    cost,
    duration_ms: duration_ms.describe(
      "The sum over tasks, which exceeds the batch's wall time when tasks run concurrently.",
    ),
    replaced_runs: z
      .object({
        runs: countSchema,
        cost: cost.describe("Null if any part is unknown. `known_cost` is then a lower bound."),
        known_cost: z.number(),
      })
      .optional()
      .describe("The runs whose results `batch --resume` replaced, if any. No other total includes them."),
  }),
});

export type BatchSummary = z.infer<typeof summarySchema>;
export type BatchTotals = BatchSummary["totals"];
