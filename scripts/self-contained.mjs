// Libraries probe for optional packages at load time. From dist/, that would execute code from any ancestor
// node_modules directory, such as that of a repository under review.
const OPTIONAL = ["@valkey/valkey-glide", "kerberos", "msgpackr-extract", "pg"];

const ABSENT = 'module.exports = null; throw new Error("This optional package is not part of the bundle.");';
const BUILTINS_ONLY = `const refuse = (name) => { throw new Error(name + " is not part of the bundle."); };
  export const createRequire = () =>
    Object.assign((name) => process.getBuiltinModule(name) ?? refuse(name), { resolve: refuse });
  export default { createRequire };`;

export const selfContained = {
  name: "self-contained",
  resolveId: {
    filter: { id: new RegExp(`^((node:)?module|${OPTIONAL.join("|")})$`) },
    handler(id, importer) {
      if (OPTIONAL.includes(id)) return "\0absent";
      // Each library gets a separate copy, because a shared module would add a chunk to every startup.
      return importer.includes("node_modules/") ? `\0module/${importer.split("node_modules/").at(-1)}.js` : null;
    },
  },
  load: {
    filter: { id: /^\0(absent|module\/)/ },
    handler: (id) => (id === "\0absent" ? ABSENT : BUILTINS_ONLY),
  },
};
