// Launches the system's Chromium or Firefox, with access to local files only.
import { execFileSync } from "node:child_process";
import puppeteer, { type Browser } from "puppeteer-core";

export const BROWSERS = ["chromium", "firefox"] as const;

function findProgram(...names: string[]): string {
  const found = execFileSync("sh", ["-c", 'for name; do command -v "$name" && break; done; true', "sh", ...names]);
  if (found.length === 0) throw new Error(`${names[0]} is not installed. On Debian, \`npm test\` installs it.`);
  return found.toString().trim();
}

/** The browser writes only under `home`, and saves downloads in `home`/Downloads. */
export function startBrowser(name: (typeof BROWSERS)[number], home: string): Promise<Browser> {
  // No proxy variables and no DNS, so background requests that cannot be disabled still fail.
  const env = { PATH: process.env.PATH, HOME: home, LANG: "C.UTF-8" };
  const downloadPath = `${home}/Downloads`;
  if (name === "chromium") {
    return puppeteer.launch({
      executablePath: findProgram("chromium", "chromium-browser", "google-chrome"),
      env,
      pipe: true,
      timeout: 0,
      downloadBehavior: { policy: "allow", downloadPath },
      args: [
        "--host-resolver-rules=MAP * ~NOTFOUND",
        "--disable-component-update",
        "--disable-quic",
        "--disable-gpu",
        // Chromium does not start as root with its sandbox.
        ...(process.getuid?.() === 0 ? ["--no-sandbox"] : []),
      ],
    });
  }
  return puppeteer.launch({
    browser: "firefox",
    executablePath: findProgram("firefox-esr", "firefox"),
    env: { ...env, MOZ_REMOTE_SETTINGS_DEVTOOLS: "1" },
    timeout: 0,
    extraPrefsFirefox: {
      "network.dns.disabled": true,
      "network.trr.mode": 5,
      "network.captive-portal-service.enabled": false,
      "network.connectivity-service.enabled": false,
      "services.settings.server": "data:,#remote-settings-dummy/v1",
      "dom.ipc.processPrelaunch.enabled": false,
      "browser.download.folderList": 2,
      "browser.download.dir": downloadPath,
      "browser.download.alwaysOpenPanel": false,
    },
  });
}
