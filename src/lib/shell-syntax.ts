// Queries over bash syntax trees, which unbash parses.

import { type Command, forEachChild, type Pipeline, type SyntaxNode, type Word, type WordPart } from "unbash";

export function listChildren(node: SyntaxNode): SyntaxNode[] {
  const children: SyntaxNode[] = [];
  forEachChild(node, (child) => children.push(child));
  return children;
}

/** Yields `root` and its descendants in source order. It skips the children of a node that `shouldDescend` rejects. */
export function* walkSyntax(root: SyntaxNode, shouldDescend = (_node: SyntaxNode) => true): Generator<SyntaxNode> {
  // A stack, not recursion: untrusted input determines the depth of the tree.
  const pending = [root];
  for (let node = pending.pop(); node; node = pending.pop()) {
    yield node;
    if (!shouldDescend(node)) continue;
    for (const child of listChildren(node).reverse()) pending.push(child);
  }
}

const isPipeline = (node: SyntaxNode) => node.type === "Pipeline" || node.type === "Command";

/** Lists the outermost pipelines under `root`, including those inside loops. A lone command counts as a pipeline. */
export const listPipelines = (root: SyntaxNode): (Pipeline | Command)[] =>
  walkSyntax(root, (node) => !isPipeline(node))
    .filter(isPipeline)
    .toArray();

/** Whether `word` has no parameter, command, brace or glob expansion. A leading `~` is not detected. */
export const isLiteralWord = (word: Word): boolean => word.parts?.every(isLiteralPart) ?? true;

const isLiteralPart = (part: WordPart): boolean =>
  part.type === "DoubleQuoted"
    ? part.parts.every(isLiteralPart)
    : part.type === "Literal" || part.type === "SingleQuoted" || part.type === "AnsiCQuoted";
