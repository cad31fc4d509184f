import * as z from "zod";

const lineCount = z.int().nonnegative();

/** The summary of one file of a patch, as results and events record it. */
export const changedFileSchema = z.object({
  path: z.string(),
  kind: z.enum(["add", "delete", "update"]),
  old_path: z.string().nullable().describe("The previous path of a renamed file."),
  additions: lineCount.nullable().describe("Null for a binary file."),
  deletions: lineCount.nullable().describe("Null for a binary file."),
  line_endings: z
    .string()
    .optional()
    .describe('Run-length encoded line endings, such as "2 lf,40 crlf". Omitted if no line ends in CRLF.'),
});

export type ChangedFile = z.infer<typeof changedFileSchema>;
