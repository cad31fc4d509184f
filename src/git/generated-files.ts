// Name patterns of generated files. A leading `*` matches any prefix.

const LOCK_FILES = [
  ...["*.lock", "*.lockb", "*.lockfile", "go.sum", "go.work.sum", "Package.resolved", ".terraform.lock.hcl"],
  ...["package-lock.json", "npm-shrinkwrap.json", "pnpm-lock.yaml", "packages.lock.json"],
];

export const GENERATED_FILES = [
  ...LOCK_FILES,
  ...["*.min.js", "*.min.css", "*.js.map", "*.css.map", "*.pb.go", "*.pb.cc", "*.pb.h", "*_pb2.py", "*_pb2_grpc.py"],
];

const createNameMatcher = (names: string[]) => (file: string) =>
  names.some((name) => `/${file}`.endsWith(name.startsWith("*") ? name.slice(1) : `/${name}`));

export const isLockFile = createNameMatcher(LOCK_FILES);
export const isGeneratedFile = createNameMatcher(GENERATED_FILES);
