import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import { closeSync } from 'node:fs';
import { Socket } from 'node:net';
import type { Readable, Writable } from 'node:stream';
import { getSystemErrorMap } from 'node:util';
import { ExitError, STATUS } from '../exit.ts';
import { Family } from './family.ts';
import { openPipes, type Pipe } from './pipes.ts';
import { withRawBytes } from './raw-bytes.ts';

/** Gives each attempt stdin from the same starting point. */
export interface Input {
  /** Starts over, and gives the descriptor for the next attempt, or asks for a pipe to `feed`. */
  open(): number | 'pipe';
  /** Writes stdin to `pipe`, until either ends. It takes charge of the pipe's other end too. */
  feed?(pipe: Writable, readEnd: number | undefined): Promise<void>;
  /** Leaves what the last attempt did not read for the next reader. Gives a warning if it cannot. */
  close(): Promise<string | undefined>;
}

export interface Invocation {
  program: string;
  args: string[];
  /** The command's descriptors above 2. */
  descriptors: (number | 'ignore')[];
}

/** A descriptor of dasi's to share, or a new pipe. */
type Stream = number | 'pipe';

/** The command's stdin, stdout and stderr. The last can share the pipe of stdout. */
type Streams = [Stream, Stream, Stream | 'stdout'];

/** A command that has started, and dasi's ends of its pipes. */
interface Launched {
  child: ChildProcess;
  family: Family;
  stdin: Writable | null;
  /** The command's end of `stdin`, where there is a descriptor for it. */
  readEnd: number | undefined;
  /** Its stdout and stderr. */
  outputs: (Readable | null)[];
}

export async function launch(
  { program, args, descriptors }: Invocation,
  streams: Streams,
  attempt: number,
): Promise<Launched> {
  const pipes = await openPipes(streams.filter((stream) => stream === 'pipe').length);
  const [inward, out, err] = streams.map((stream) => (stream === 'pipe' ? pipes.pop() : undefined));
  const stdout = out?.write ?? streams[1];
  const stderr = streams[2] === 'stdout' ? stdout : (err?.write ?? streams[2]);
  // The pid in the name keeps one dasi from overwriting the mark of another around it.
  const markName = `DASI_RUN_${process.pid}`;
  const markValue = Math.random().toString(36).slice(2);
  const { words, env } = withRawBytes({
    words: [program, ...args],
    env: { ...process.env, DASI_ATTEMPT: `${attempt}`, [markName]: markValue },
  });

  let child: ChildProcess;
  try {
    child = spawn(words[0] as string, words.slice(1), {
      env,
      stdio: [inward?.read ?? streams[0], stdout, stderr, ...descriptors],
    });
    await once(child, 'spawn');
  } catch (error) {
    throw cannotStart(program, error as NodeJS.ErrnoException);
  }

  const readerOf = (pipe: Pipe): Readable => {
    closeSync(pipe.write);
    return new Socket({ fd: pipe.read, writable: false });
  };
  return {
    child,
    family: new Family(child, `${markName}=${markValue}`),
    stdin: inward ? new Socket({ fd: inward.write, readable: false }) : child.stdin,
    readEnd: inward?.read,
    outputs: [out ? readerOf(out) : child.stdout, err ? readerOf(err) : child.stderr],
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
