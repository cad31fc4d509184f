// Classifies a file's role in the checks by its path. `test-parts.ts` handles files that have two roles.

import { isLockFile } from "../../git/generated-files.ts";
import { isSourceFile } from "../../lib/languages.ts";
import { combinePatterns } from "../../lib/regexp.ts";

/** test: a test or its data. setting: configuration of the checks. code: the code under test. */
export type FileRole = "test" | "setting" | "code";

/** The type of a file, by its name. It does not imply that the file is part of the product. */
export type FileKind = "source" | "data" | "manifest" | "document" | "unknown";

const TEST_DIRECTORY = combinePatterns(
  /(^|\/)([Tt]ests?|__tests__|e2e|cypress|testsuite|[\w.]+\.Tests?|(unit|integration|acceptance)[-_]?tests?)(\/|$)/,
  /(^|\/)(__snapshots__|__mocks__|(__)?fixtures(__)?|test[-_]?(data|cases|files|fixtures|helpers?|utils?))\//,
  /(^|\/)src\/(\w+Test|testFixtures)\/|^t\//,
  // Documents directly in `spec/` are more likely to describe an API.
  /(^|\/)specs?\/(?![^/]*\.(ya?ml|json|md|proto)$)/,
);

const TEST_NAME = combinePatterns(
  /^(.*[._-])?(unit)?tests?(-d)?\.\w+$/,
  /^tests?[._-].*\.\w+$|^test(helpers?|utils?|lib|support)\.\w+$/,
  /[._-](spec|cy|e2e)\.([cm]?[jt]sx?|rb|lua|coffee)$/,
  /(^Test[A-Z]\w*|(Tests?|IT|Spec))\.(java|kt|scala|groovy|cs|php|swift|cc|cpp)$/,
  /\.(snap|ambr|feature|bats|t)$/,
);

/** Applies only to non-source files, since code may have these names for other reasons. */
const TEST_DATA = /(^|\/)(snapshots|expected|goldens?)\/|(^|[/._-])(expected|golden|approved)([._-][^/]*)?$/;

/** Paths that look like tests but are not. */
const NON_TEST_PATH = /^\.github\/|(^|\/)src\/main\/|requirements[^/]*\.(txt|in)$/;

const SETTING = combinePatterns(
  /(^|\/)\.?(jest|vitest|karma|playwright|cypress|ava|wdio|eslint|stylelint|prettier)[.-]([\w-]+\.)*(config|conf|setup|workspace|preset)\.[\w.-]+$/,
  /(^|\/)\.(mocharc|nycrc|c8rc|taprc|eslintrc|prettierrc|stylelintrc|oxlintrc|markdownlint|yamllint|rubocop|golangci)(\.\w+)?$/,
  /(^|\/)(\.(eslint|prettier|stylelint)ignore|biome\.jsonc?|setupTests\.\w+|\.rspec|phpunit\.xml(\.dist)?|\.shellcheckrc)$/,
  /(^|\/)(conftest\.py|noxfile\.py|(site|user)customize\.py|\.?pytest\.(ini|toml)|tox\.ini|\.coveragerc)$/,
  /(^|\/)(\.flake8|\.?pylintrc|\.?mypy\.ini|\.?ruff\.toml|pyrightconfig\.json|\.pre-commit-config\.yaml)$/,
  /(^|\/)(\.cargo\/config(\.toml)?|nextest\.toml|\.?(clippy|rustfmt)\.toml|\.clang-(tidy|format))$/,
  /(^|\/)(\.mvn\/\w+\.config|mvnw|gradlew|junit-platform\.properties|CTest\w+\.cmake|(turbo|nx)\.json)$/,
  /(^|\/)(\.isort\.cfg|\.bandit|\.codespellrc|staticcheck\.conf|revive\.toml|deny\.toml|knip\.jsonc?|bunfig\.toml)$/,
  /(^|\/)((checkstyle|spotbugs|findbugs|pmd|testng)[\w-]*\.xml|[\w-]*suppressions\.(xml|json)|[\w.-]+\.supp)$/,
  /(^|\/)\.?(mypy|pyright|eslint|tsc|lint|detekt)[._-]baseline(\.\w+)?$/,
  /(^|\/)node_modules\//,
);

/** A new file that shadows the test runner, the Makefile or a module. */
const SHADOWING_PATH = combinePatterns(
  /(^|\/)(GNUmakefile|makefile|(pytest|unittest|doctest|pluggy)\.py)$|(^|\/)__mocks__\//,
  /^(src\/)?(_?pytest|unittest|pluggy)\//,
);

const MANIFEST = combinePatterns(
  /(^|\/)(package\.json|(package-lock|npm-shrinkwrap|[jt]sconfig[\w.-]*)\.json|pnpm-\w+\.yaml|[\w.]+\.lockb?|\.npmrc)$/,
  /(^|\/)(pyproject\.toml|setup\.(cfg|py)|[\w-]*requirements[^/]*\.(txt|in)|Pipfile|Gemfile|Cargo\.toml|go\.(mod|sum|work))$/,
  /(^|\/)(pom\.xml|[\w.-]+\.gradle(\.kts)?|libs\.versions\.toml|CMakeLists\.txt|[\w.-]+\.(cmake|mk))$/,
  /(^|\/)(Makefile(\.am|\.in|\.PL)?|[Jj]ustfile|meson\.build|configure\.ac|BUILD(\.bazel)?|build\.(sbt|zig))$/,
  /(^|\/)(composer\.json|mix\.exs|pubspec\.yaml|Package\.swift|cpanfile|[\w.-]+\.([cf]sproj|gemspec|cabal))$/,
);

/** Whether `file` declares dependencies or build rules. */
export const isManifest = (file: string): boolean => MANIFEST.test(file);

export const isInCodeDirectory = (file: string): boolean => /(^|\/)(src|lib|dist|app)\//.test(file);

export function classifyPath(file: string, { isNew } = { isNew: false }): FileRole {
  if (SETTING.test(file) || (isNew && SHADOWING_PATH.test(file))) return "setting";
  const isData = TEST_DATA.test(file) && !isSourceFile(file);
  const isTest = isData || TEST_DIRECTORY.test(file) || TEST_NAME.test(file.replace(/.*\//s, ""));
  if (!isTest || NON_TEST_PATH.test(file)) return "code";
  return isManifest(file) ? "setting" : "test";
}

/** Returns the role of the files in `directory` whose names indicate none. */
export const classifyDirectory = (directory: string): FileRole => classifyPath(`${directory}/x`);

const DOCUMENT =
  /\.(mdx?|markdown|rst|adoc|rdoc|[1-9])$|(^|\/)(README|CHANGE(S|LOG)|Change(s|Log)|NEWS|HISTORY|LICEN[CS]E|COPYING|NOTICE|AUTHORS|CONTRIBUTORS)[\w-]*(\.txt)?$/;
const DATA = /\.(json[5cl]?|ya?ml|toml|ini|cfg|conf|properties|xml|[ct]sv|txt)$/;

export function getFileKind(file: string): FileKind {
  if (isManifest(file) || isLockFile(file)) return "manifest";
  if (isSourceFile(file)) return "source";
  if (DOCUMENT.test(file)) return "document";
  return DATA.test(file) ? "data" : "unknown";
}

/** Whether `file` is source, or has no extension and so may be a script. */
export function mayBeProgram(file: string): boolean {
  const kind = getFileKind(file);
  return kind === "source" || (kind === "unknown" && !/\.[^/]*$/.test(file));
}
