import path from "node:path";
import { listDirectory, tryLstat, tryReadFile, tryStat } from "../../lib/fs.ts";

const CREDENTIAL_NAME = new RegExp(
  `^(${[
    String.raw`\.env(rc|[._-].*)?|.+\.env|\.dev\.vars|\.flaskenv`,
    String.raw`\.(npmrc|yarnrc(\.yml)?|pypirc|condarc|netrc|pgpass|my\.cnf|htpasswd|git-credentials|dockercfg|s3cfg)`,
    String.raw`\.(ssh|aws|azure|gcloud|gnupg|kube|docker|vault[_-]?(token|pass).*|sentryclirc|terraformrc)`,
    String.raw`\.?(secrets?|credentials?|tokens?)(\.(local\.)?(json|ya?ml|toml|ini|txt|xml|properties|conf|cfg|sh))?`,
    String.raw`.*(service[_-]?account|client[_-]secret|[_-]credentials|[_-]secrets|gha-creds).*\.(json|ya?ml)`,
    String.raw`auth\.json|local\.settings\.json|kubeconfig|id_(rsa|dsa|ecdsa|ed25519)`,
    String.raw`.+\.(pem|key|p8|p12|pfx|jks|keystore|ppk|tfvars|tfvars\.json|tfstate|tfstate\.backup)`,
  ].join("|")})$`,
  "i",
);
/** Go cannot fetch a module without the go.env in its installation. */
const SAFE_NAME = /[._-](example|sample|template|dist|defaults)$|^go\.env$/i;
/** Installed code is full of test keys and modules called `secrets`, and too large to walk. */
const INSTALLED_CODE_DIRECTORY =
  /^(node_modules|site-packages|vendor|target|lib|lib64|__pycache__|\.tox|\.gradle|\.next|\.git)$/;
/** Databases and dumps are hidden even among build output. */
const DATABASE_NAME = /\.(sqlite3?|db)(-wal|-shm|-journal)?$|\.(dump|rdb)$/i;
const MAX_DEPTH = 3;
const MAX_DIRECTORIES = 500;

export const isCredentialName = (name: string): boolean => CREDENTIAL_NAME.test(name) && !SAFE_NAME.test(name);

/** Finds credential files and databases by name, among `ignored` and near the top of its directories. */
export function findCredentialFiles(root: string, ignored: string[]): string[] {
  const found: string[] = [];
  const queue = ignored.map((file) => ({ file: file.replace(/\/$/, ""), isDirectory: file.endsWith("/"), depth: 0 }));
  let openedCount = 0;
  for (const { file, isDirectory, depth } of queue) {
    const name = path.basename(file);
    const isVirtualenv = isDirectory && tryLstat(path.join(root, file, "pyvenv.cfg"));
    if (isVirtualenv) continue;
    if (isCredentialName(name) || (!isDirectory && DATABASE_NAME.test(name))) found.push(file);
    else if (isDirectory && name === ".git") found.push(`${file}/config`);
    else if (
      isDirectory &&
      depth < MAX_DEPTH &&
      !INSTALLED_CODE_DIRECTORY.test(name) &&
      (depth === 0 || openedCount++ < MAX_DIRECTORIES)
    ) {
      for (const entry of listDirectory(path.join(root, file))) {
        if (!entry.isDirectory() && !isCredentialName(entry.name) && !DATABASE_NAME.test(entry.name)) continue;
        queue.push({ file: `${file}/${entry.name}`, isDirectory: entry.isDirectory(), depth: depth + 1 });
      }
    }
  }
  return found.sort();
}

/** Files in which an installation stores registry URLs and tokens, or a conda environment its variables. */
const INSTALLATION_SETTINGS = ["etc/npmrc", "etc/gitconfig", "pip.conf", "condarc", ".mambarc", "conda-meta/state"];
/** Where a version manager keeps its installations. */
const VERSION_DIRECTORIES = ["versions/node", "versions", "envs", "installs/node", "installs/nodejs"];

/** Finds the config files and keys in a toolchain directory, and in each version that it manages. */
export function findToolchainCredentials(directory: string): string[] {
  if (!tryStat(directory)?.isDirectory()) return [];
  const entries = listDirectory(directory);
  const names = entries.map(({ name }) => name);
  const keys = entries.filter((entry) => !entry.isSymbolicLink() && isCredentialName(entry.name));
  const toCandidatePaths = (files: string[]) =>
    files.filter((file) => names.includes(file.replace(/\/.*/, ""))).map((file) => `${directory}/${file}`);
  const inVersions = toCandidatePaths(VERSION_DIRECTORIES)
    .flatMap((versions) => listDirectory(versions).map(({ name }) => `${versions}/${name}`))
    .flatMap((version) => INSTALLATION_SETTINGS.map((file) => `${version}/${file}`));
  // Maven's default settings.xml has an example password in a comment.
  const maven = toCandidatePaths(["settings.xml", "conf/settings.xml"]).filter((file) =>
    /<(password|passphrase|httpHeaders)>|\/\/[^/\s]+@/.test(tryReadFile(file)?.replace(/<!--.*?-->/gs, "") ?? ""),
  );
  // Homebrew's services keep their databases beside the programs.
  const data = names.includes("Cellar") ? ["var"] : [];
  const found = [
    ...toCandidatePaths([...data, ...keys.map(({ name }) => name), ...INSTALLATION_SETTINGS]),
    ...inVersions,
    ...maven,
  ];
  return found.filter((file) => tryLstat(file));
}
