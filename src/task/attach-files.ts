import path from "node:path";
import { findRepositoryRoot, isGitUrl } from "../git/location.ts";
import { InvalidInputError } from "../lib/errors.ts";
import { tryStat } from "../lib/fs.ts";
import type { JsonObject } from "../lib/json.ts";
import { isWithin } from "../lib/paths.ts";
import type { Diagnostics, KeyPath } from "./diagnostics.ts";
import { hasItemPlaceholder, replaceItemPlaceholders } from "./item-fields.ts";
import { isSolePlaceholder, validateRepoPattern } from "./item-repo.ts";
import { expandText, type PlaceholderScope } from "./placeholders.ts";
import {
  FILE_EXTENSIONS,
  type FileLocations,
  readInputBytes,
  readInputText,
  resolveInCheckout,
  resolveReferencedFile,
  type TaskSource,
} from "./referenced-files.ts";
import type { ParsedTaskFile } from "./schema.ts";
import type { JsonSchema } from "./task.ts";
import { parseDocuments } from "./yaml/read.ts";

/** The valid keys of one source, with the placeholders of one matrix row expanded. */
export interface TaskLayer {
  source: TaskSource;
  scope: PlaceholderScope;
  keys: JsonObject;
  /** Whether every key passed validation. */
  isValid: boolean;
}

const MAX_IMAGE_MIB = 10;

type ParsedTurn = NonNullable<ParsedTaskFile["turns"]>[number];
export type AttachedTask = ReturnType<typeof attachFiles>;

/**
 * Reads the files that a task references, and moves its prompts and images into `turns`. Each path is relative to the
 * source that defines its key, and the trust level of that source determines which files may be read.
 */
export function attachFiles(
  parsedTask: ParsedTaskFile,
  layers: TaskLayer[],
  locations: FileLocations,
  diagnostics: Diagnostics,
) {
  const { prompt, promptFile, turns, images, repo: rawRepo, outputSchema: rawSchema, ...settings } = parsedTask;

  /** Runs `action` for the path at `keyPath`. On `InvalidInputError`, records a diagnostic and returns undefined. */
  function resolveAtKey<Result>(
    keyPath: KeyPath,
    rawPath: string,
    action: (layer: TaskLayer) => Result,
  ): Result | undefined {
    const layer = layers.findLast(({ keys }) => keys[String(keyPath[0])] !== undefined);
    // A URL may contain a password, so the message shows the key instead of the value.
    const subject = rawPath.includes("://") ? String(keyPath[0]) : rawPath;
    return layer && diagnostics.captureErrors(layer.source.locate(keyPath), () => action(layer), subject);
  }

  const countSize = (text: string) => layers[0]?.scope.countSize(text.length);

  const isChosenByItem = !!rawRepo && !!parsedTask.forEach && hasItemPlaceholder(rawRepo);
  const resolvedRepo =
    rawRepo &&
    resolveAtKey(["repo"], rawRepo, ({ source }) =>
      (isChosenByItem ? resolveRepoPattern : resolveRepo)(rawRepo, source, locations),
    );
  const repo = (!isChosenByItem && resolvedRepo) || resolveInCheckout(locations.cwd, ".", locations);
  const itemRepo = isChosenByItem && resolvedRepo ? { pattern: resolvedRepo, ref: parsedTask.ref } : undefined;
  // With `ref` or `setup`, the workspace may contain files that the checkout does not.
  const isOnDisk = !parsedTask.ref && parsedTask.setup.run.length === 0;

  function readImages(files: string[] | undefined, keyPath: KeyPath): string[] {
    return (files ?? []).flatMap((file, index) => {
      const imageKeyPath = [...keyPath, "images", index];
      const image = resolveAtKey(imageKeyPath, file, ({ source }) =>
        resolveImage(file, { repo, isOnDisk }, source, locations),
      );
      countSize(image ?? "");
      return image ?? [];
    });
  }

  function readTurn({ promptFile: file, ...turn }: ParsedTurn, keyPath: KeyPath): ParsedTurn {
    const attachedTurn = { ...turn, images: readImages(turn.images, keyPath) };
    if (!file) return attachedTurn;
    const fileKeyPath = [...keyPath, "prompt_file"];
    const promptSource = resolveAtKey(fileKeyPath, file, ({ source, scope }) => {
      const reportError = (message: string) => diagnostics.createReporter(source)(fileKeyPath, message);
      if (turn.prompt) reportError("cannot be combined with prompt. Remove one of them.");
      return { text: readPrompt(resolveReferencedFile(file, "text", source, locations)), scope, reportError };
    });
    return {
      ...attachedTurn,
      prompt: promptSource
        ? expandText(promptSource.text, promptSource.scope, "prompt", promptSource.reportError)
        : file,
    };
  }

  function readTurns(): ParsedTurn[] {
    if (prompt ?? promptFile) return [readTurn({ prompt, promptFile }, [])];
    if (turns) return turns.map((turn, index) => readTurn(turn, ["turns", index]));
    return parsedTask.review ? [{ prompt: "Review this change." }] : [];
  }

  const attachedTurns = readTurns();
  const firstImages = readImages(images, []);
  const [firstTurn] = attachedTurns;
  if (firstTurn) firstTurn.images = [...firstImages, ...(firstTurn.images ?? [])];
  const outputSchema =
    typeof rawSchema === "string"
      ? resolveAtKey(["output_schema"], rawSchema, ({ source }) =>
          readOutputSchema(rawSchema, source, locations, diagnostics),
        )
      : rawSchema;
  countSize(JSON.stringify(outputSchema ?? {}));
  return {
    turns: attachedTurns,
    repo,
    outputSchema: outputSchema ?? null,
    ...settings,
    ...(itemRepo && { itemRepo, ref: null }),
  };
}

function assertNoCredential(rawRepo: string): void {
  // Matches a password, or a username long enough to be a token.
  if (/^\w+:\/\/([^/:@]*:[^/]*|[\w-]{26,})@/.test(rawRepo)) {
    throw new InvalidInputError(
      "the URL contains a credential, which the transcript would store. Use a git credential helper.",
    );
  }
}

function resolveRepoPattern(rawRepo: string, source: TaskSource, locations: FileLocations): string {
  assertNoCredential(rawRepo);
  // Also accepts the `${{ }}` syntax of a workflow.
  const pattern = rawRepo.replaceAll("${{", "{{");
  validateRepoPattern(pattern);
  const isUrl = isSolePlaceholder(pattern) || isGitUrl(replaceItemPlaceholders(pattern, () => "item"));
  return isUrl ? pattern : resolveInCheckout(source.directory, pattern, locations);
}

function resolveRepo(rawRepo: string, source: TaskSource, locations: FileLocations): string {
  assertNoCredential(rawRepo);
  if (isGitUrl(rawRepo)) return rawRepo;
  if (rawRepo.includes("://")) {
    throw new InvalidInputError("expected a URL that starts with https://, ssh://, git:// or file:///.");
  }
  const directory = resolveInCheckout(source.directory, rawRepo, locations);
  if (tryStat(directory)?.isDirectory()) return directory;
  throw new InvalidInputError(
    `repo is neither a git URL nor a directory (${directory}). Paths are relative to this file.`,
  );
}

function readPrompt(file: string): string {
  const text = readInputText(file);
  if (!text.trim()) throw new InvalidInputError("the file is empty. Write the prompt in it.");
  return text;
}

function resolveImage(
  rawPath: string,
  task: { repo: string; isOnDisk: boolean },
  source: TaskSource,
  locations: FileLocations,
): string {
  if (rawPath.startsWith("data:image/")) return rawPath;
  const file = resolveInCheckout(source.directory, rawPath, locations);
  const extension = path.extname(file).toLowerCase();
  if (!FILE_EXTENSIONS.image.includes(extension))
    throw new InvalidInputError("unsupported image format. Convert the image to PNG, JPEG, GIF or WebP.");
  const root = isGitUrl(task.repo) ? undefined : (findRepositoryRoot(task.repo) ?? task.repo);
  if (root && isWithin(file, root)) {
    if (task.isOnDisk && !tryStat(file)) {
      throw new InvalidInputError(`no such image (${file}). Check the path.`);
    }
    return path.relative(root, file);
  }
  const subtype = extension.slice(1).replace("jpg", "jpeg");
  const bytes = readInputBytes(resolveReferencedFile(rawPath, "image", source, locations), MAX_IMAGE_MIB);
  return `data:image/${subtype};base64,${bytes.toString("base64")}`;
}

const JSON_TYPES = ["object", "array", "string", "number", "integer", "boolean", "null"];
const SCHEMA_KEYWORDS = ["$ref", "properties", "items", "enum", "anyOf", "oneOf", "allOf"];

function readOutputSchema(
  name: string,
  source: TaskSource,
  locations: FileLocations,
  diagnostics: Diagnostics,
): JsonSchema | undefined {
  const documents = parseDocuments(
    readInputText(resolveReferencedFile(name, "schema", source, locations)),
    { name, isSchema: true },
    diagnostics,
  );
  if (!documents) return undefined;
  // Any JSON object is a valid schema, including a credentials file, so require a type or a schema keyword.
  const schema = documents[0]?.data ?? {};
  const hasType = [schema.type].flat().every((type) => JSON_TYPES.includes(String(type)));
  if (hasType || SCHEMA_KEYWORDS.some((keyword) => keyword in schema)) return schema;
  throw new InvalidInputError('the file is not a JSON Schema. Add a "type", such as "object".');
}
