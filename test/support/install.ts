import { execFileSync } from 'node:child_process';
import { existsSync } from 'node:fs';
import { delimiter, join } from 'node:path';

export const isRoot = process.getuid?.() === 0;

// A policy-rc.d that exits 101 keeps the package from starting a system-wide server.
const INSTALL = `
set -e
policy=/usr/sbin/policy-rc.d
if [ ! -e $policy ]; then
  trap "rm -f $policy" EXIT
  printf '#!/bin/sh\\nexit 101\\n' > $policy
  chmod +x $policy
fi
export DEBIAN_FRONTEND=noninteractive
apt-get -qq update || true
apt-get -qq -o DPkg::Lock::Timeout=600 install -y --no-install-recommends "$1" > /dev/null
`;

/**
 * The path of a program, found in `folders` or on PATH. On Debian and Ubuntu a missing one is
 * installed from `debianPackage`; elsewhere the error says what to install.
 */
export function requireProgram(
  program: string,
  debianPackage: string,
  folders: () => string[] = () => [],
): string {
  const find = () =>
    [...folders(), ...(process.env.PATH ?? '').split(delimiter), '/usr/sbin']
      .map((folder) => join(folder, program))
      .find((path) => existsSync(path));

  if (!find() && existsSync('/etc/debian_version')) {
    process.stderr.write(`The tests need ${program}: installing ${debianPackage} with apt-get.\n`);
    const [runner = '', ...args] = [
      ...(isRoot ? [] : ['sudo']),
      'sh',
      '-c',
      INSTALL,
      'sh',
      debianPackage,
    ];
    execFileSync(runner, args, { stdio: 'inherit' });
  }
  const path = find();
  if (path) return path;
  throw new Error(`The tests need ${program} on PATH. Install it (on Debian: ${debianPackage}).`);
}
