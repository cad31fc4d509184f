import { MAVEN_MIRROR } from "../mirrors.ts";
import { findDeclaredVersion, getVersionInputs, type Language } from "../toolchain.ts";

const createWorkflowStep: Language["createWorkflowStep"] = (files, versions) => ({
  uses: "actions/setup-java@v5",
  with: { distribution: "temurin", ...getVersionInputs("java", versions.java, files, [".java-version"], "21") },
});

const MAVEN_JAVA_VERSION = /<(?:java\.version|(?:maven\.compiler\.)?(?:release|source))>\s*(?:1\.)?(\d+)/;
const GRADLE_JAVA_VERSION =
  /(?:JavaLanguageVersion\.of\(|sourceCompatibility *=? *(?:JavaVersion\.VERSION_|["'])?)(?:1[._])?(\d+)/;

const MAVEN_PROBE_SCRIPT =
  "mvn --batch-mode -Dmaven.repo.local=. org.apache.maven.plugins:maven-clean-plugin:3.2.0:help >/dev/null";

export const maven: Language = {
  programPattern: /\bmvnw?\b/,
  createWorkflowStep,
  detect({ has, read }) {
    if (!has("pom.xml")) return undefined;
    return {
      name: "Maven",
      declaredVersions: findDeclaredVersion("java", read("pom.xml"), MAVEN_JAVA_VERSION),
      setup: [],
      checks: [`${has("mvnw") ? "./mvnw" : "mvn"} --batch-mode test`],
      registry: { probeScript: MAVEN_PROBE_SCRIPT, mirror: MAVEN_MIRROR },
    };
  },
};

export const gradle: Language = {
  programPattern: /\bgradlew?\b/,
  createWorkflowStep,
  detect({ has, read }) {
    if (!["build.gradle", "build.gradle.kts", "settings.gradle", "settings.gradle.kts"].some(has)) return undefined;
    // Gradle has no default registry to query. Build scripts declare repositories in code.
    return {
      name: "Gradle",
      declaredVersions: findDeclaredVersion(
        "java",
        read("build.gradle") + read("build.gradle.kts"),
        GRADLE_JAVA_VERSION,
      ),
      setup: [],
      checks: [`${has("gradlew") ? "./gradlew" : "gradle"} test`],
      registry: {},
    };
  },
};
