import type { Env } from "./env.ts";
import { isJsonObject } from "./json.ts";

const MASK = "***";
const MIN_SECRET_LENGTH = 6;
const MIN_HEADER_TOKEN_LENGTH = 12;
const SECRET_NAME = /(TOKEN|SECRET|PASSW(OR)?D|PASSPHRASE|APIKEY|CREDENTIALS?|(^|_)(KEY|PASS|PWD|PAT|AUTH))(_|$)/i;
/** A variable such as TOKEN_FILE contains a secret's location or owner, not the secret. */
const NOT_SECRET_NAME = /^(OLD)?PWD$|_(FILE|PATH|DIR|SOCK|ID|NAME|USER|URL|HOST|TYPE)$/i;
/** A webhook URL is itself a credential. */
const WEBHOOK = /^\w*HOOK|:\/\/(\w+\.)?(web)?hooks?\.|\/webhooks\//i;
/** Masking these values would corrupt ordinary source code, and they protect nothing. */
const PLACEHOLDER = new RegExp(
  `^(${[
    "postgres|password|secret|example|changeme|testing|default|placeholder|-----[A-Z ]+-----",
    // Common placeholder keys for local servers that require no authentication.
    "ollama|lm-?studio|llama\\.cpp|anything|whatever|unused|ignored|required|not[-_ ]?(needed|used|required)",
  ].join("|")})$`,
  "i",
);

/** A word boundary, or the end of an escape sequence such as `\n` in JSON. */
const TOKEN_START = String.raw`(?<![A-Za-z0-9](?<!\\[fnrt]))`;
/** Tokens with a known format. A GitHub installation token is `ghs_APPID_JWT`, which contains dots. */
const TOKEN_PATTERN = new RegExp(
  `${TOKEN_START}(?:${[
    String.raw`ghs_\d+_[\w-]{1,500}(?:\.[\w-]+){2}|gh[pousr]_\w{20,}|github_pat_\w{20,}`,
    String.raw`(?:sk|glpat|pypi)-[\w-]{20,}|[sr]k_live_\w{20,}|npm_\w{30,}|xox[a-z]-[\w-]{10,}`,
    String.raw`A[KS]IA[A-Z0-9]{16}|AIza[\w-]{35}|(?<![_-])eyJ[\w-]{10,}\.[\w-]{10,}\.[\w-]+`,
  ].join("|")})`,
  "g",
);
/** The password of a URL, or a user name that is long enough to be a token. */
const URL_CREDENTIAL = /:\/\/(?:[^\s/:@]*:([^\s/@]+)|([^\s/:@]{16,}))@/g;
const AUTHORIZATION_VALUE = /(?<=authorization: (?:bearer|basic|token) )["']?[^\s"'`\\]+/gi;

/** Masks credentials whose values are unknown, by their format or position. */
export const maskTokens = (text: string): string => replaceTokens(text, () => MASK);

type TokenKind = "formatted" | "url" | "header";

const replaceTokens = (text: string, replace: (token: string, kind: TokenKind) => string) =>
  text
    .replace(TOKEN_PATTERN, (token) => replace(token, "formatted"))
    .replace(URL_CREDENTIAL, (match, password, user) => {
      const token = password ?? user;
      return `${match.slice(0, -token.length - 1)}${replace(token, "url")}@`;
    })
    .replace(AUTHORIZATION_VALUE, (token) => replace(token, "header"));

/** Excludes names such as `sk-learn-upgrade-to-v2-notes`, variables such as `$PASSWORD`, and words in a sentence. */
function isLikelyToken(token: string, kind: TokenKind): boolean {
  if (kind === "formatted") return /[A-Za-z0-9]{16}/.test(token) || isHighEntropy(token);
  const minLength = kind === "url" ? MIN_SECRET_LENGTH : MIN_HEADER_TOKEN_LENGTH;
  // A URL's match contains a quote if it spans several JSON strings.
  return token.length >= minLength && !PLACEHOLDER.test(token) && !/^["']?[$<{[]|.["`]/.test(token);
}

/** Like `maskTokens`, for text that must stay readable. It preserves unlikely tokens, and those in `exemptTokens`. */
export const maskLikelyTokens = (text: string, exemptTokens?: ReadonlySet<string>): string =>
  replaceTokens(text, (token, kind) => (isLikelyToken(token, kind) && !exemptTokens?.has(token) ? MASK : token));

/** Lists the candidates that `maskTokens` would mask. */
export function listTokens(text: string): string[] {
  const tokens: string[] = [];
  replaceTokens(text, (token) => {
    tokens.push(token);
    return token;
  });
  return tokens;
}

const CREDENTIAL_SUFFIX =
  "(?:pass(?:w(?:or)?d|phrase)?|pwd|secret|token|credentials?|(?:api|access|secret|private|_)key)";
const QUOTED_VALUE = String.raw`[ \t]{0,40}["'\x60][^\s"'\x60$]{4}`;
/** A literal that is assigned to a name such as `DB_PASSWORD` or `apiKey`, in the syntax of most languages. */
const CREDENTIAL_ASSIGNMENT = new RegExp(
  [
    String.raw`${CREDENTIAL_SUFFIX}["'\]]{0,2}[ \t]{0,40}(?:=>|:=|[:= ])${QUOTED_VALUE}`,
    String.raw`${CREDENTIAL_SUFFIX}["'\]]{0,2}=[^\s"'\x60$=(){}]{6,200}$`,
    // A comma assigns only in a call such as `define("DB_PASSWORD", "…")`, not in a list of names.
    String.raw`\(\s{0,40}["'][\w.-]{0,100}${CREDENTIAL_SUFFIX}["'][ \t]{0,40},${QUOTED_VALUE}`,
  ].join("|"),
  "im",
);
const STRING_LITERAL = /(?<=["'`])[\w+/=-]{20,200}(?=["'`])/g;

export const containsCredentialAssignment = (source: string): boolean => CREDENTIAL_ASSIGNMENT.test(source);

/** Whether `source` contains a credential. Generated code skips the heuristics, which hashes trigger. */
export function containsCredential(source: string, { isGenerated }: { isGenerated: boolean }): boolean {
  if (maskTokens(source) !== source || source.includes("PRIVATE KEY-----")) return true;
  return (
    !isGenerated && (containsCredentialAssignment(source) || (source.match(STRING_LITERAL) ?? []).some(isHighEntropy))
  );
}

/** Returns `value` if `name` indicates a secret, and any passwords and tokens in the URLs in `value`. */
export function findSecretsInVariable(name: string, value: string | undefined): string[] {
  if (!value) return [];
  const isSecret = SECRET_NAME.test(name) && !NOT_SECRET_NAME.test(name);
  const isToken = isSecret || WEBHOOK.test(`${name} ${value}`) ? hasDigitOrUpperCase : isHighEntropy;
  const tokens = [...findFormattedTokens(value), ...findLongUrlSegments(value).filter(isToken)];
  return [...new Set([...(isSecret ? [value] : findUrlPasswords(value)), ...tokens])];
}

/** A branch or package name such as `sk-learn-upgrade-to-latest` has a token's prefix, but only lower-case words. */
const findFormattedTokens = (text: string) =>
  (text.match(TOKEN_PATTERN) ?? []).filter((token) => !/^[a-z]+([_-]([a-z]+|\d+))+$/.test(token));

const findUrlPasswords = (text: string) =>
  Array.from(text.matchAll(URL_CREDENTIAL), (match) => match[1] ?? match[2] ?? "");

/** Returns the URL path segments and query values that are long enough to be tokens. */
const findLongUrlSegments = (text: string) =>
  Array.from(text.matchAll(/:\/\/[^\s/?]*(\S*)/g)).flatMap(
    ([, pathAndQuery = ""]) => pathAndQuery.match(/(?<=[/=:])[\w-]{16,}/g) ?? [],
  );

const hasDigitOrUpperCase = (part: string) => /[\dA-Z]/.test(part);

/** A commit hash, a digest or a UUID is also in the repository, where a mask would corrupt it. */
const PUBLIC_ID = /^([\da-f]{40}|[\da-f]{64}|[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12})$/i;
const MAX_MEAN_RUN_LENGTH = 3;

/** Random text switches between digits and letter cases every two characters or so. A name consists of longer words. */
function isHighEntropy(text: string): boolean {
  if (PUBLIC_ID.test(text)) return false;
  if (/^(?=.*[a-f])(?=.*\d)[\da-f]+$/i.test(text)) return true;
  const runCount = text.match(/[A-Z]?[a-z]+|[A-Z]+|\d+/g)?.length ?? 0;
  const separatorCount = text.match(/[_-]/g)?.length ?? 0;
  return text.length < MAX_MEAN_RUN_LENGTH * runCount && separatorCount <= text.length / 8;
}

export const findSecretsInEnv = (env: Env): string[] =>
  Object.entries(env).flatMap(([name, value]) => findSecretsInVariable(name, value));

/** Lists the forms in which `secret` may appear: per line, JSON-escaped, URL-encoded, and base64 at any alignment. */
export function listEncodedForms(secret: string): string[] {
  const lines = secret.split(/[\r\n]+/).map((line) => line.trim());
  // A line of a multi-line secret must be long enough not to be punctuation or a field name.
  const minLineLength = lines.filter(Boolean).length > 1 ? 16 : MIN_SECRET_LENGTH;
  const trimmed = secret.trim();
  if (trimmed.length < MIN_SECRET_LENGTH || PLACEHOLDER.test(trimmed)) return [];
  const base64Forms = [0, 1, 2].map((offset) => {
    const bytes = Buffer.from(trimmed).subarray(offset);
    return bytes.toString("base64", 0, bytes.length - (bytes.length % 3));
  });
  return [
    trimmed,
    JSON.stringify(trimmed).slice(1, -1),
    new URLSearchParams({ "": trimmed }).toString().slice(1),
    ...lines.filter((line) => line.length >= minLineLength && !PLACEHOLDER.test(line)),
    ...base64Forms.filter((form) => form.length >= 12),
  ];
}

/** The forms of tokens that were issued while the process runs. They are global, so that existing `Secrets` mask them. */
const mintedForms: string[] = [];

export function registerMintedSecret(token: string): void {
  mintedForms.push(...new Set(listEncodedForms(token)));
}

export const maskMintedSecrets = (text: string): string => createSecrets([]).mask(text);

export interface Secrets {
  /** Excludes minted secrets, so it is constant. */
  values: readonly string[];
  /** The length of the longest masked form. Truncating further than this from a secret cannot split it. */
  maxSecretBytes: number;
  isFoundIn(text: string | Buffer): boolean;
  /** Like `isFoundIn`, for `JSON.stringify` output, in which a secret may be escaped. */
  isFoundInJson(json: string): boolean;
  mask(text: string): string;
  extend(extraValues: readonly string[]): Secrets;
}

function indexForms(values: readonly string[]) {
  const forms = [...new Set([...values.flatMap(listEncodedForms), ...mintedForms])].sort((a, b) => b.length - a.length);
  return {
    forms,
    formsInJson: forms.map((form) => JSON.stringify(form).slice(1, -1)),
    maxBytes: forms.reduce((maxBytes, form) => Math.max(maxBytes, Buffer.byteLength(form)), 0),
    mintedCount: mintedForms.length,
  };
}

export function createSecrets(values: readonly string[]): Secrets {
  let index = indexForms(values);
  function getIndex() {
    if (index.mintedCount !== mintedForms.length) index = indexForms(values);
    return index;
  }
  const mask = (text: string) => getIndex().forms.reduce((masked, form) => masked.replaceAll(form, MASK), text);
  const isFoundIn = (text: string | Buffer) => getIndex().forms.some((form) => text.includes(form));
  return {
    values,
    get maxSecretBytes() {
      return getIndex().maxBytes;
    },
    isFoundIn,
    isFoundInJson: (json) => getIndex().formsInJson.some((form) => json.includes(form)),
    mask,
    extend: (extraValues) => createSecrets([...values, ...extraValues]),
  };
}

/** Masks every string, key and number of free-form JSON. Events, results and tasks go through transcript/mask.ts. */
export function maskJson(value: unknown, mask: Secrets["mask"]): unknown {
  if (typeof value === "string") return mask(value);
  if (typeof value === "number") return mask(`${value}`) === `${value}` ? value : mask(`${value}`);
  if (Array.isArray(value)) return value.map((element) => maskJson(element, mask));
  if (!isJsonObject(value)) return value;
  return Object.fromEntries(Object.entries(value).map(([key, field]) => [mask(key), maskJson(field, mask)]));
}

/** In a variable that no task uses, a shorter value is more likely a word than a key. */
const MIN_UNUSED_LENGTH = 16;

/**
 * Collects the host secrets to mask in the CLI and the Action: the runner's keys and tokens, and other likely secrets
 * in `env`, in case a file contains one. `extraValues` adds keys from other sources.
 */
export function collectHostSecrets(env: Env, extraValues: readonly string[] = []): Secrets {
  const tokens = [env.OPENAI_API_KEY, env.GITHUB_TOKEN, env.GH_TOKEN].filter((value) => value !== undefined);
  const likelySecrets = findSecretsInEnv(env).filter(
    (value) => value.length >= MIN_UNUSED_LENGTH && !value.startsWith("/"),
  );
  return createSecrets([...extraValues, ...tokens, ...likelySecrets]);
}

/** Masks chunked text. It buffers the tail, which may contain the start of a secret. */
export function createMaskingStream(secrets: Secrets, write: (text: string) => void) {
  let pending = "";
  const writeMasked = (retainedLength: number) => {
    const masked = secrets.mask(pending);
    const endIndex = Math.max(0, masked.length - retainedLength);
    pending = masked.slice(endIndex);
    if (endIndex) write(masked.slice(0, endIndex));
  };
  return {
    push(text: string) {
      pending += text;
      writeMasked(secrets.maxSecretBytes);
    },
    flush: () => writeMasked(0),
  };
}
