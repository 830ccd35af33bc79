import { isUtf8 } from 'node:buffer';
import { readFileSync } from 'node:fs';

export interface Command {
  /** The program and its arguments. */
  words: string[];
  env: NodeJS.ProcessEnv;
}

/**
 * `command`, with the bytes that dasi was given. Node replaces any that are not UTF-8, as in the name
 * of an old file, and cannot pass them on; so a shell puts them back and then becomes the command.
 */
export function withRawBytes(command: Command): Command {
  const { words, env } = command;
  const hasLoss = [...words, ...Object.values(env)].some((text) => text?.includes('\ufffd'));
  if (!hasLoss || process.platform !== 'linux') return command;

  const given = givenIn('cmdline').slice(-words.length);
  const variables = givenIn('environ').filter((each) => isRaw(each) && /^[a-z_]\w*=/i.test(each));
  if (!variables.length && !given.some(isRaw)) return command;
  const exports = variables.map((each) => `export ${quote(each)};`);
  const line = given.map((word, at) => (isRaw(word) ? quote(word) : `"\${${at + 1}}"`));
  const script = ['unset DASI_SCRIPT;', ...exports, 'exec', ...line].join(' ');
  // In a variable, because other users can read arguments.
  const DASI_SCRIPT = script.replace(/[\\%\x80-\xff]/g, octal);
  return {
    words: ['/bin/sh', '-c', 'eval "$(printf "$DASI_SCRIPT")"', 'dasi', ...words],
    env: { ...env, DASI_SCRIPT },
  };
}

/** This process's arguments or variables, with a character for each byte. */
function givenIn(file: 'cmdline' | 'environ'): string[] {
  return readFileSync(`/proc/self/${file}`, 'latin1').split('\0').slice(0, -1);
}

function isRaw(bytes: string): boolean {
  return !isUtf8(Buffer.from(bytes, 'latin1'));
}

function quote(word: string): string {
  return `'${word.replaceAll("'", "'\\''")}'`;
}

function octal(byte: string): string {
  return `\\${byte.charCodeAt(0).toString(8).padStart(3, '0')}`;
}
