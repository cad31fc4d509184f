// A header value references a host environment variable as `${NAME}`, so that no task or config contains the secret.
const VARIABLE_REFERENCE = /\$\{(\w+)\}/g;

export const listHeaderVariables = (headers: Record<string, string>): string[] =>
  Object.values(headers).flatMap((value) => [...value.matchAll(VARIABLE_REFERENCE)].map(([, name = ""]) => name));

export const expandHeaderVariables = (template: string, readVariable: (name: string) => string): string =>
  template.replace(VARIABLE_REFERENCE, (_, name: string) => readVariable(name));
