import path from "node:path";

export interface CommandWord {
  /** The unquoted text. Expansions are left unexpanded. */
  text: string;
  /** False if the value is known only at run time. */
  isLiteral: boolean;
}

/** What a wrapper runs: another command, or a shell script. */
export type InnerCommand = { words: CommandWord[] } | { script: string };

/** Programs that run their remaining arguments, with the options that take a value and the leading operand count. */
const WRAPPERS = new Map<string, { valueOptions?: string; operandCount?: number }>([
  ["builtin", {}],
  ["busybox", {}],
  ["command", {}],
  ["doas", { valueOptions: "-u -C" }],
  ["env", { valueOptions: "-u -C --unset --chdir" }],
  ["exec", { valueOptions: "-a" }],
  ["flock", { valueOptions: "-w -E --timeout", operandCount: 1 }],
  ["ionice", { valueOptions: "-c -n --class --classdata" }],
  ["nice", { valueOptions: "-n --adjustment" }],
  ["nohup", {}],
  ["npx", { valueOptions: "-p -w --package --workspace" }],
  ["setsid", {}],
  ["stdbuf", { valueOptions: "-i -o -e --input --output --error" }],
  ["sudo", { valueOptions: "-u -g -C -D -p -R -T -U --user --group --chdir --prompt" }],
  ["time", { valueOptions: "-f -o --format --output" }],
  ["timeout", { valueOptions: "-k -s --kill-after --signal", operandCount: 1 }],
  ["xargs", { valueOptions: "-a -d -E -I -L -n -P -s --arg-file --delimiter --max-args --max-procs --max-chars" }],
]);

const SHELL = /^(ba|da|a|k|z)?sh$/;
const FIND_ACTION = /^-(exec|ok)(dir)?$/;

const joinWords = (words: CommandWord[]) => words.map(({ text }) => text).join(" ");

/** `stdin` is the command's here-document or here-string. */
export function listInnerCommands([name, ...args]: CommandWord[], stdin: string | undefined): InnerCommand[] {
  const program = path.basename(name?.text ?? "");
  if (SHELL.test(program)) {
    const start = findFirstOperandIndex(args, "-o -O --rcfile --init-file");
    const script = args.slice(0, start).some(({ text }) => /^-[a-zA-Z]*c/.test(text)) ? args[start]?.text : stdin;
    return script === undefined ? [] : [{ script }];
  }
  if (program === "eval") return [{ script: joinWords(args.slice(findFirstOperandIndex(args))) }];
  if (program === "trap") return [{ script: args[findFirstOperandIndex(args)]?.text ?? "" }];
  if (program === "find") return parseFindActions(args);
  if (program === "command" && /^-p?[vV]/.test(args[0]?.text ?? "")) return [];

  const wrapper = WRAPPERS.get(program);
  if (!wrapper) return [];
  const start = findFirstOperandIndex(args, wrapper.valueOptions);
  const split = program === "env" && /(?:^| )(?:-[iv]*S|--split-string=?)(.*)/s.exec(joinWords(args.slice(0, start)));
  if (split) return [{ script: `env ${split[1]} ${joinWords(args.slice(start))}` }];
  const words = args.slice(start + (wrapper.operandCount ?? 0));
  if (words.length === 0) return [];
  return [{ words: program === "xargs" ? [...words, { text: "…", isLiteral: false }] : words }];
}

function findFirstOperandIndex(args: CommandWord[], valueOptions = ""): number {
  const optionsWithValue = valueOptions.split(" ");
  for (let index = 0; index < args.length; index++) {
    const text = args[index]?.text ?? "";
    if (text === "--") return index + 1;
    if (!/^[-+]/.test(text)) return index;
    // In combined short options, the first that takes a value consumes the rest of the word, or else the next word.
    const options = text.startsWith("--") ? [text] : [...text.slice(1)].map((letter) => `-${letter}`);
    const valueOptionIndex = options.findIndex((option) => optionsWithValue.includes(option));
    if (valueOptionIndex !== -1 && valueOptionIndex === options.length - 1) index++;
  }
  return args.length;
}

function parseFindActions(args: CommandWord[]): InnerCommand[] {
  const actions: { words: CommandWord[] }[] = [];
  let currentAction: CommandWord[] | undefined;
  for (const word of args) {
    if (!currentAction && FIND_ACTION.test(word.text)) {
      currentAction = [];
      actions.push({ words: currentAction });
    } else if (word.text === ";" || (word.text === "+" && currentAction?.at(-1)?.text === "{}"))
      currentAction = undefined;
    else currentAction?.push(word);
  }
  return actions;
}
