// Parses task, config and schema files with the `yaml` package. Every parser error is fatal.

import type { YAMLMap } from "yaml";
import { Composer, type CST, isAlias, isMap, isScalar, Lexer, LineCounter, type ParsedNode, Parser } from "yaml";
import { isJsonObject, type JsonObject } from "../../lib/json.ts";
import { type Diagnostics, type KeyPath, type ParsedDocument, quoteValue } from "../diagnostics.ts";
import { getPasteHint, getQuotingHint, SYNTAX_HINTS } from "./hints.ts";

const MAX_DEPTH = 64;
const MAX_KEY_LENGTH = 256;
const MAX_EXPANDED_SIZE = 2 * 2 ** 20;
const TOO_DEEP_MESSAGE = `nested more than ${MAX_DEPTH} levels deep. Flatten it.`;

/** The file cannot be parsed past `offset`. */
class YamlSyntaxError extends Error {
  readonly offset: number;

  constructor(offset: number, message: string) {
    super(message);
    this.offset = offset;
  }
}

/** A syntax error whose likely cause is an unquoted string. */
class UnquotedTextError extends YamlSyntaxError {}

/** Returns the non-empty documents of a YAML or JSON file, or undefined after recording a syntax error. */
export function parseDocuments(
  text: string,
  file: { name: string; isSchema?: boolean },
  diagnostics: Diagnostics,
): ParsedDocument[] | undefined {
  const lines = new LineCounter();
  const locateOffset = (offset: number) => {
    const { line, col } = lines.linePos(offset);
    return { source: file.name, line, column: col };
  };
  const getLineAt = (offset: number) => /.*/.exec(text.slice(offset - lines.linePos(offset).col + 1))?.[0] ?? "";
  // A task can reference any JSON or YAML file of the project as its schema, so lines of a schema are never echoed.
  const getHintAt = (offset: number) => (file.isSchema ? undefined : getQuotingHint(getLineAt(offset)));

  try {
    const reader = new NodeReader();
    return parseNodes(text, lines).flatMap((root): ParsedDocument[] => {
      const { data, getKeyOffset } = reader.readDocument(root, file.isSchema ? ["output_schema"] : []);
      if (data === null) return [];
      if (isJsonObject(data)) {
        return [
          {
            data,
            locate: (keyPath) => locateOffset(getKeyOffset(keyPath)),
            getQuotingHint: (keyPath) => getHintAt(getKeyOffset(keyPath)),
          },
        ];
      }
      const hint = Array.isArray(data) ? "For several tasks, put --- between them." : "Write them as `key: value`.";
      throw new YamlSyntaxError(root.range[0], `expected keys with values. ${hint}`);
    });
  } catch (error) {
    if (!(error instanceof YamlSyntaxError)) throw error;
    const { offset, message } = error;
    const fallbackHint =
      "Check the indentation, and put text that contains YAML special characters in quotes or in a | block.";
    const messageWithHint =
      error instanceof UnquotedTextError ? `${message} ${getHintAt(offset) ?? fallbackHint}` : message;
    diagnostics.add(locateOffset(offset), getPasteHint(getLineAt(offset)) ?? messageWithHint);
    return undefined;
  }
}

/** Like `parseAllDocuments`, with a depth limit: parsing a megabyte of brackets would take a gigabyte of memory. */
function parseNodes(text: string, lines: LineCounter): ParsedNode[] {
  lines.addNewLine(0);
  const parser = new Parser(lines.addNewLine);
  function* iterateTokens(): Generator<CST.Token> {
    for (const lexeme of new Lexer().lex(text)) {
      yield* parser.next(lexeme);
      if (parser.stack.length > 4 * MAX_DEPTH) throw new YamlSyntaxError(parser.offset, TOO_DEEP_MESSAGE);
    }
    yield* parser.end();
  }
  const documents = [...new Composer({ uniqueKeys: false, resolveKnownTags: false }).compose(iterateTokens())];
  // Later errors are usually consequences of the first.
  const [error] = documents.flatMap(({ errors }) => errors);
  if (!error) return documents.flatMap(({ contents }) => contents ?? []);
  const message = `not valid YAML: ${error.message.slice(0, 200)}.`;
  const hint = SYNTAX_HINTS[text[error.pos[0]] === "\t" ? "TAB_AS_INDENT" : error.code];
  throw hint ? new YamlSyntaxError(error.pos[0], `${message} ${hint}`) : new UnquotedTextError(error.pos[0], message);
}

/**
 * Converts nodes to data, and records the offset of each key. Scalars keep their source text, so that `3.10`, `007`
 * and `true` are usable as a version, a ref and a command. Only a JSON Schema keeps YAML types and null values.
 *
 * The package's `toJS` and `uniqueKeys` take quadratic time, and its `maxAliasCount` does not bound the size.
 */
class NodeReader {
  readonly #anchors = new Map<string, ParsedNode>();
  #offsets = new Map<string, number>();
  #size = 0;

  readDocument(root: ParsedNode, start: KeyPath) {
    const offsets = new Map<string, number>();
    this.#offsets = offsets;
    const getKeyOffset = (keyPath: KeyPath): number =>
      keyPath.length === 0 ? root.range[0] : (offsets.get(keyPath.join("\0")) ?? getKeyOffset(keyPath.slice(0, -1)));
    return { data: this.#readValue(root, start, 0), getKeyOffset };
  }

  #readValue(node: ParsedNode | null, keyPath: KeyPath, depth: number): unknown {
    if (!node) return null;
    const [offset] = node.range;
    if (depth > MAX_DEPTH) throw new YamlSyntaxError(offset, TOO_DEEP_MESSAGE);
    this.#size += isScalar(node) ? node.source.length + 1 : 2;
    if (this.#size > MAX_EXPANDED_SIZE)
      throw new YamlSyntaxError(offset, "aliases expand the file past 2 MiB. Use fewer.");
    if (isAlias(node)) {
      const target = this.#anchors.get(node.source);
      if (!target)
        throw new UnquotedTextError(
          offset,
          `YAML reads ${quoteValue(`*${node.source}`)} as an alias, but no such anchor is defined.`,
        );
      return this.#readValue(target, keyPath, depth + 1);
    }
    if (node.anchor) this.#anchors.set(node.anchor, node);

    // YAML parses the `!` of `! grep TODO` as a tag, and dropping it would invert the check.
    const isPlain = isScalar(node) && node.type === "PLAIN";
    if (isPlain && /^\d/.test(node.comment ?? "")) {
      throw new UnquotedTextError(offset, "YAML reads # and the number after it as a comment.");
    }
    if (isPlain && node.tag === "!") return `! ${node.source}`;
    if (node.tag?.startsWith("!"))
      throw new UnquotedTextError(offset, "YAML reads a leading ! as a tag, unless it is in quotes.");

    if (isScalar(node)) return node.value === null || isSchema(keyPath) ? node.value : node.source;
    if (isMap(node)) return this.#readMapping(node, keyPath, depth);
    return node.items
      .filter((item) => !(isScalar(item) && item.type === "PLAIN" && item.source === "" && !item.tag))
      .map((item, index) => {
        this.#offsets.set([...keyPath, index].join("\0"), item.range[0]);
        return this.#readValue(item, [...keyPath, index], depth + 1);
      });
  }

  #readMapping(node: YAMLMap.Parsed, keyPath: KeyPath, depth: number): JsonObject {
    const explicitEntries = new Map<string, unknown>();
    const merged: unknown[] = [];
    for (const { key, value } of node.items) {
      if (!isScalar(key))
        throw new UnquotedTextError(node.range[0], "YAML reads this as a mapping, whose keys must be scalars.");
      const name = key.source;
      const [offset] = key.range;
      if (name.length > MAX_KEY_LENGTH) {
        throw new YamlSyntaxError(offset, `a key is over ${MAX_KEY_LENGTH} characters long. Shorten it.`);
      }
      if (explicitEntries.has(name))
        throw new YamlSyntaxError(offset, `duplicate key ${quoteValue(name)}. Remove one.`);
      this.#size += name.length;
      if (name === "<<") merged.push(this.#readValue(value, keyPath, depth + 1));
      else explicitEntries.set(name, this.#readValue(value, [...keyPath, name], depth + 1));
      this.#offsets.set([...keyPath, name].join("\0"), offset);
    }
    const mergedMappings = merged.flat().reverse();
    if (!mergedMappings.every(isJsonObject))
      throw new YamlSyntaxError(node.range[0], "<< merges only mappings. Use an alias of a mapping.");
    const entries = [...mergedMappings.flatMap((mergedMapping) => Object.entries(mergedMapping)), ...explicitEntries];
    return Object.fromEntries(isSchema(keyPath) ? entries : entries.filter(([, value]) => value !== null));
  }
}

const isSchema = (keyPath: KeyPath): boolean => keyPath.includes("output_schema");
