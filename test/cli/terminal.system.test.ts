import { writeFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { requireProgram } from '../support/install.ts';
import { waitFor } from '../support/process.ts';
import { workspace } from './workspace.ts';

const script = requireProgram('script');
requireProgram('ps');

/** An interactive shell on a real pseudo-terminal, with `job.sh` in its folder. */
function terminal(job: string) {
  const space = workspace();
  writeFileSync(space.path('job.sh'), job);
  const shell = ['bash', '--norc', '--noprofile', '-i'];
  const args =
    process.platform === 'linux'
      ? ['-qefc', shell.join(' '), '/dev/null']
      : ['-q', '/dev/null', ...shell];
  const { child, seen } = space.start(script, args, { env: { HISTFILE: '', TERM: 'dumb' } });
  const type = (keys: string) => child.stdin?.write(keys);
  return {
    ...space,
    seen,
    type,
    run: (flags: string, rest = '') => type(`"$NODE" "$BIN" run ${flags} sh job.sh ${rest}\n`),
    see: (text: string) => waitFor(text, () => seen.stdout.includes(text)),
  };
}

test('the command has the terminal on every attempt', async () => {
  const { run, see, type } = terminal(`
    test -t 0 && test -t 1 && test -t 2 || exit 9
    echo "answer $DASI_ATTEMPT?"; read answer; echo "got $answer"; test $answer = right`);
  run('--base-delay 1ms');
  await see('answer 1?');
  type('wrong\n');
  await see('answer 2?');
  type('right\n');
  expect(await see('got right')).toBe(true);
});

test('a password prompt works between two pipes', async () => {
  const { see, type, line } = terminal(
    'echo "password?" > /dev/tty; read secret < /dev/tty; echo $secret $(cat)',
  );
  type('echo piped | "$NODE" "$BIN" run --attempt-timeout 1h sh job.sh | cat > out\n');
  await see('password?');
  type('typed\n');
  expect(await line('out')).toBe('typed piped');
});

test('Ctrl-C is heard once, is not retried, and stops a loop around dasi', async () => {
  const { type, see, line, read } = terminal(`
    trap 'echo INT >> heard' INT
    until pgrep -P $PPID cat > /dev/null; do sleep 0.05; done # dasi watches its group
    echo ran >> runs; sh -c 'echo started; exec sleep 600'; sleep 0.5; exit 1`);
  type('for i in 1 2; do "$NODE" "$BIN" run --base-delay 1ms --kill-after 1m sh job.sh; done\n');
  await see('started');
  type('\x03');
  await line('heard');
  type('echo $? > status\n');
  expect(await line('status')).toBe('130');
  expect([read('heard'), read('runs')]).toEqual(['INT\n', 'ran\n']);
});

test('Ctrl-Z suspends it and fg resumes it', async () => {
  const { run, see, type, line } = terminal('echo started; read answer; echo $answer > out');
  run('');
  await see('started');
  type('\x1a');
  await see('Stopped');
  type('fg\nresumed\n');
  expect(await line('out')).toBe('resumed');
});

test('a timeout kills a deaf orphan, and spares the shell', async () => {
  const { run, line } = terminal(`
    if test -s pid; then ps -o stat= -p $(cat pid) | grep -v Z; exit 0; fi
    (sh -c 'trap "" TERM; echo $$ > pid; while :; do sleep 1; done' &); sleep 600`);
  run('--attempt-timeout 1s --kill-after 100ms', '> out; echo status $? $(cat out) > result');
  expect(await line('result')).toBe('status 0');
});
