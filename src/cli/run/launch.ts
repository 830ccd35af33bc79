import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import { closeSync } from 'node:fs';
import { Socket } from 'node:net';
import type { Readable, Writable } from 'node:stream';
import { getSystemErrorMap } from 'node:util';
import { ExitError, STATUS } from '../exit.ts';
import { Family } from './family.ts';
import { openPipes } from './pipes.ts';

/** What to run. A stream that is not piped is shared with the command as it is. */
export interface Invocation {
  program: string;
  args: string[];
  pipeStdin: boolean;
  pipeStdout: boolean;
}

/** A command that has started, and dasi's ends of its pipes. */
interface Launched {
  child: ChildProcess;
  family: Family;
  stdin: Writable | null;
  stdout: Readable | null;
}

export async function launch(invocation: Invocation, attempt: number): Promise<Launched> {
  const { program, args, pipeStdin, pipeStdout } = invocation;
  const [inward, outward] = ((pipeStdin || pipeStdout) && (await openPipes())) || [];
  // The pid in the name keeps one dasi from overwriting the mark of another around it.
  const markName = `DASI_RUN_${process.pid}`;
  const markValue = Math.random().toString(36).slice(2);

  let child: ChildProcess;
  try {
    child = spawn(program, args, {
      env: { ...process.env, DASI_ATTEMPT: `${attempt}`, [markName]: markValue },
      stdio: [
        pipeStdin ? (inward?.read ?? 'pipe') : 'inherit',
        pipeStdout ? (outward?.write ?? 'pipe') : 'inherit',
        'inherit',
      ],
    });
    await once(child, 'spawn');
  } catch (error) {
    throw cannotStart(program, error as NodeJS.ErrnoException);
  }

  const family = new Family(child, `${markName}=${markValue}`);
  if (!inward || !outward) return { child, family, stdin: child.stdin, stdout: child.stdout };
  closeSync(inward.read);
  closeSync(outward.write);
  if (!pipeStdin) closeSync(inward.write);
  if (!pipeStdout) closeSync(outward.read);
  return {
    child,
    family,
    stdin: pipeStdin ? new Socket({ fd: inward.write, readable: false }) : null,
    stdout: pipeStdout ? new Socket({ fd: outward.read, writable: false }) : null,
  };
}

function cannotStart(program: string, error: NodeJS.ErrnoException): ExitError {
  if (error.code === 'ENOENT' || !program) {
    // A whole command line, which may hold a secret, is not repeated.
    const problem = /\s/.test(program)
      ? `${program.split(/\s/)[0]} …: command not found; give its words unquoted, or use sh -c`
      : `${program}: command not found`;
    return new ExitError(STATUS.notFound, problem);
  }
  const reason = getSystemErrorMap().get(error.errno ?? 0)?.[1] ?? error.code;
  return new ExitError(STATUS.cannotRun, `${program}: ${reason}`);
}
