// Evaluates GitHub's `${{ }}` expressions without a run, so some values are unknown.

import { data, Evaluator, Lexer, Parser } from "@actions/expressions";
import type { Logical } from "@actions/expressions/ast";
import { truthy } from "@actions/expressions/result";
import { runIgnoringErrors } from "../../../lib/errors.ts";
import { isJsonObject, type JsonObject } from "../../../lib/json.ts";
import { type ExclusionReason, REASONS } from "../exclusion-reasons.ts";
import { toText } from "./job.ts";

/** The contexts by name. A property whose value is `undefined` is unknown. */
export type ExpressionContext = JsonObject;

export const EXPRESSION = /\$\{\{((?:'[^']*'|[^'])*?)\}\}/g;
/** Contexts in which a missing key is null. In the others, it is unknown. */
const COMPLETE_CONTEXTS = new Set(["matrix", "inputs", "env"]);
const CONTEXT_NAMES = [...COMPLETE_CONTEXTS, ..."github runner secrets vars needs steps job strategy".split(" ")];
/** The status functions in a job where nothing has failed. */
const STATUS_FUNCTIONS = new Map(
  Object.entries({ success: true, always: true, failure: false, cancelled: false }).map(([name, result]) => [
    name,
    { name, minArgs: 0, maxArgs: 0, call: () => new data.BooleanData(result) },
  ]),
);

/** Throws when an unknown key is read. */
class PartialDictionary extends data.Dictionary {
  readonly #source: JsonObject;
  readonly #isComplete: boolean;

  constructor(source: JsonObject, isComplete: boolean) {
    super();
    this.#source = source;
    this.#isComplete = isComplete;
    for (const [key, value] of Object.entries(source))
      if (value !== undefined) this.add(key, toExpressionData(value, isComplete || COMPLETE_CONTEXTS.has(key)));
  }

  override get(key: string) {
    const value = super.get(key);
    if (!value && (!this.#isComplete || Object.hasOwn(this.#source, key))) throw new Error(`${key} is unknown.`);
    return value;
  }
}

function toExpressionData(value: unknown, isComplete: boolean): data.ExpressionData {
  if (isJsonObject(value)) return new PartialDictionary(value, isComplete);
  if (Array.isArray(value)) return new data.Array(...value.map((item) => toExpressionData(item, isComplete)));
  return data.reviver("", value);
}

/** Three-valued logic: `unknown && false` is false, and `unknown || true` is true. */
class PartialEvaluator extends Evaluator {
  override visitLogical({ operator, args }: Logical): data.ExpressionData {
    const values = args.map((operand) => runIgnoringErrors(() => operand.accept(this)));
    const decisive = values.find((value) => value && truthy(value) === (operator.lexeme === "||"));
    const result = decisive ?? (values.includes(undefined) ? undefined : values.at(-1));
    if (!result) throw new Error("An operand is unknown.");
    return result;
  }
}

const evaluateExpression = (expression: string, context: ExpressionContext) =>
  runIgnoringErrors(() => {
    const tree = new Parser(new Lexer(expression).lex().tokens, CONTEXT_NAMES, [...STATUS_FUNCTIONS.values()]).parse();
    return new PartialEvaluator(tree, new PartialDictionary(context, false), STATUS_FUNCTIONS).evaluate();
  });

/** Replaces the expressions in `value` whose result is known, and keeps the others. */
export const expandExpressions = (value: unknown, context: ExpressionContext): string =>
  toText(value).replace(
    EXPRESSION,
    (text, expression) => evaluateExpression(expression, context)?.coerceString() ?? text,
  );

/** Like `expandExpressions` for nested values. A string that is one expression may become a list or a mapping. */
export function expandValue(value: unknown, context: ExpressionContext): unknown {
  if (Array.isArray(value)) return value.map((item) => expandValue(item, context));
  if (isJsonObject(value))
    return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, expandValue(item, context)]));
  if (typeof value !== "string") return value;
  const [text, expression = ""] = value.matchAll(EXPRESSION).next().value ?? [];
  const result = text === value.trim() ? evaluateExpression(expression, context) : undefined;
  return result ? JSON.parse(JSON.stringify(result, data.replacer)) : expandExpressions(value, context);
}

/** Evaluates the value of an `if` key. Returns undefined if it is absent or unknown. */
export function evaluateCondition(condition: unknown, context: ExpressionContext): boolean | undefined {
  const expression = toText(condition).replace(EXPRESSION, "($1)");
  const result = expression ? evaluateExpression(expression, context) : undefined;
  return result && truthy(result);
}

/** Returns why the expanded `text` cannot be used outside CI, or undefined if it has no expression left. */
export function describeUnknownValue(text: string): ExclusionReason | undefined {
  if (!text.includes("${{")) return undefined;
  return /\bsecrets\.|\bgithub\.token\b/.test(text) ? REASONS.secret : REASONS.ciValue;
}
