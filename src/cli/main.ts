#!/usr/bin/env node
import { CommanderError } from 'commander';
import { type ExitError, STATUS, statusOf } from './exit.ts';
import { log, printable } from './output.ts';
import { createProgram } from './program.ts';

async function fail(error: NodeJS.ErrnoException & Partial<ExitError>): Promise<void> {
  if (error instanceof CommanderError) {
    // Commander has printed its help or complaint, which may still be on its way out.
    process.exitCode = error.exitCode && STATUS.usage;
    return;
  }
  // The reader has had enough, as `head` does.
  if (error.code === 'EPIPE') process.exit(statusOf('SIGPIPE'));
  await log(`dasi: ${printable(error.message)}\n`);
  // Not `instanceof`, as the other subcommands are bundled with a class of their own.
  process.exit(error.status ?? STATUS.ownFailure);
}

// Exits outright, because a stdin that never closes would keep the process alive.
createProgram(process.argv[2])
  .parseAsync()
  .then(() => process.exit(), fail);
