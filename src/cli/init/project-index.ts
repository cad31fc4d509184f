// Finds the projects in a repository. A project is a directory with the manifest of one language.

import path from "node:path";
import type { ProjectFiles } from "./project-files.ts";
import type { Language, Toolchain } from "./toolchain.ts";
import { cmake, go, make, rust } from "./toolchains/compiled.ts";
import { gradle, maven } from "./toolchains/java.ts";
import { node } from "./toolchains/node.ts";
import { python } from "./toolchains/python.ts";

export interface Project extends Toolchain {
  language: Language;
  files: ProjectFiles;
}

export const LANGUAGES = [node, go, rust, maven, gradle, python, cmake];

const MAX_DEPTH = 2;
const IGNORED_DIRECTORY =
  /^[._]|^(node_modules|vendor|third.?party|external|deps|venv|build|dist|target|docs?|website|examples?|samples?|demos?|templates?|tests?|testdata|fixtures|e2e|bench\w*|fuzz\w*|scripts|tools)$/i;

export class ProjectIndex {
  readonly rootFiles: ProjectFiles;
  readonly #projectsByDirectory = new Map<string, Project[]>();

  constructor(rootFiles: ProjectFiles) {
    this.rootFiles = rootFiles;
  }

  #detectProjects(directory: string): Project[] {
    const files = this.rootFiles.openDirectory(directory);
    const detectProject = (language: Language) => {
      const toolchain = language.detect(files, this.rootFiles);
      return toolchain ? [{ ...toolchain, language, files }] : [];
    };
    let projects = this.#projectsByDirectory.get(directory);
    if (!projects) {
      projects = LANGUAGES.flatMap(detectProject);
      // A Makefile beside a manifest usually wraps that language's commands.
      if (!projects.some(({ checks }) => checks.length > 0)) projects.push(...detectProject(make));
      this.#projectsByDirectory.set(directory, projects);
    }
    return projects;
  }

  /** Returns the nearest project of each language that contains `directory`. */
  findEnclosing(directory: string): Project[] {
    if (/^(\.\.|\/)/.test(directory)) return [];
    const projects = this.#detectProjects(directory);
    const outer = directory === "." ? [] : this.findEnclosing(path.posix.dirname(directory));
    return [...projects, ...outer.filter(({ language }) => !projects.some((project) => project.language === language))];
  }

  /** Lists the projects that have tests, except those inside such a project of the same language. */
  listTested(directory = ".", outerLanguages: Language[] = [], depth = 0): Project[] {
    const projects = this.#detectProjects(directory).filter(
      ({ checks, language }) => checks.length > 0 && !outerLanguages.includes(language),
    );
    const languages = [...outerLanguages, ...projects.map(({ language }) => language)];
    // A parent's build usually calls the Makefiles and CMakeLists.txt files below it.
    if (projects.length > 0) languages.push(make, cmake);
    const names = depth < MAX_DEPTH ? this.rootFiles.listNames(directory).sort() : [];
    const subdirectories = names
      .filter((name) => !IGNORED_DIRECTORY.test(name) && /^[\w@+. -]+$/.test(name))
      .map((name) => path.posix.join(directory, name))
      .filter((name) => this.rootFiles.listNames(name).length > 0 && !this.rootFiles.has(`${name}/.git`));
    return [...projects, ...subdirectories.flatMap((name) => this.listTested(name, languages, depth + 1))];
  }
}
