import { execFileSync } from 'node:child_process';
import { existsSync, readdirSync } from 'node:fs';
import { delimiter, join } from 'node:path';

export const isRoot = process.getuid?.() === 0;

/** Every program that the tests run, and the Debian package that has it. */
const PACKAGES = {
  chromium: 'chromium',
  epmd: 'erlang-base',
  flock: 'util-linux',
  initdb: 'postgresql',
  kcat: 'kcat',
  make: 'make',
  'mariadb-install-db': 'mariadb-server',
  mariadbd: 'mariadb-server',
  openssl: 'openssl',
  pgbouncer: 'pgbouncer',
  ps: 'procps',
  'rabbitmq-server': 'rabbitmq-server',
  'redis-cli': 'redis-tools',
  'redis-server': 'redis-server',
  script: 'bsdutils',
};

type Program = keyof typeof PACKAGES;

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
apt-get -qq -o DPkg::Lock::Timeout=600 install -y --no-install-recommends "$@" > /dev/null
`;

const POSTGRES_HOME = '/usr/lib/postgresql';

function find(program: Program): string | undefined {
  const versions = existsSync(POSTGRES_HOME) ? readdirSync(POSTGRES_HOME).reverse() : [];
  return [
    ...versions.map((version) => join(POSTGRES_HOME, version, 'bin')),
    // Debian's wrapper in /usr/sbin insists on the system's own user and folders.
    '/usr/lib/rabbitmq/bin',
    ...(process.env.PATH ?? '').split(delimiter),
    '/usr/sbin',
  ]
    .map((folder) => join(folder, program))
    .find((path) => existsSync(path));
}

/** On Debian and Ubuntu, installs those of the programs that are missing. */
export function installPrograms(programs = Object.keys(PACKAGES) as Program[]): void {
  const missing = new Set(programs.filter((each) => !find(each)).map((each) => PACKAGES[each]));
  if (!missing.size || !existsSync('/etc/debian_version')) return;
  process.stderr.write(`The tests need ${[...missing].join(', ')}: installing with apt-get.\n`);
  const command = ['sh', '-c', INSTALL, 'sh', ...missing];
  const [runner = '', ...args] = isRoot ? command : ['sudo', ...command];
  execFileSync(runner, args, { stdio: 'inherit' });
}

/** The path of a program. One that is missing is installed, or the error says what to install. */
export function requireProgram(program: Program): string {
  installPrograms([program]);
  const path = find(program);
  if (path) return path;
  throw new Error(
    `The tests need ${program} on PATH. Install it (on Debian: ${PACKAGES[program]}).`,
  );
}
