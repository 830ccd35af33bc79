#!/usr/bin/env node
import type { CommanderError } from 'commander';
import { ExitError, STATUS, statusOf } from './exit.ts';
import { log, printable } from './output.ts';
import { runCommand } from './run/command.ts';
import { readUsualRun } from './run/flags.ts';

async function main(): Promise<void> {
  const run = readUsualRun(process.argv.slice(2));
  if (run) return runCommand(...run);
  const { createProgram } = await import('./program.ts');
  await createProgram().parseAsync();
}

async function fail(error: CommanderError | NodeJS.ErrnoException): Promise<void> {
  if ('exitCode' in error) {
    // Commander has printed its help or complaint, which may still be on its way out.
    process.exitCode = error.exitCode && STATUS.usage;
    return;
  }
  // The reader has had enough, as `head` does.
  if (error.code === 'EPIPE') process.exit(statusOf('SIGPIPE'));
  await log(`dasi: ${printable(error.message)}\n`);
  process.exit(error instanceof ExitError ? error.status : STATUS.ownFailure);
}

// Exits outright, because a stdin that never closes would keep the process alive.
main().then(() => process.exit(), fail);
