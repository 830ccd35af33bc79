import { execFileSync, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import {
  closeSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs';
import { describe, expect, test } from 'vitest';
import { openFifos } from '../../src/cli/run/pipes.ts';
import { listFromPs } from '../../src/cli/run/processes.ts';
import { requireProgram } from '../support/install.ts';
import { waitFor } from '../support/process.ts';
import { workspace } from './workspace.ts';

const ps = requireProgram('ps');
const run = (flags: string, script: string) => [
  'run',
  ...`--base-delay 1ms ${flags}`.trim().split(' '),
  ...['--', 'sh', '-c', script],
];

const dropped = (bytes: number, attempt: number) =>
  `dasi: dropped ${bytes} bytes of stdout from attempt ${attempt}; --stream passes it on\n`;

/** A zombie, which nobody may ever reap in a container, is not running. */
function isRunning(pid: string) {
  return /^[^Z]/.test(spawnSync(ps, ['-o', 'stat=', '-p', pid]).stdout.toString().trim());
}

describe('attempts', () => {
  test('go on until one succeeds, with a line for each retry', async () => {
    const args = run('--jitter none', 'test $DASI_ATTEMPT = 3');
    expect(await workspace().dasi(...args)).toMatchObject({
      status: 0,
      stdout: '',
      stderr:
        'dasi: attempt 1 of 8 exited with 1; retrying in 1ms\n' +
        'dasi: attempt 2 of 8 exited with 1; retrying in 2ms\n',
    });
  });

  test('end with the status of the last', async () => {
    const result = await workspace().dasi(...run('--max-attempts 3', 'exit 4$DASI_ATTEMPT'));
    expect(result.status).toBe(43);
    expect(result.stderr).toMatch(/attempt 3 of 3 exited with 43; no attempts are left\n$/);
  });

  test("--quiet drops dasi's lines and keeps the command's", async () => {
    const result = await workspace().dasi(...run('--max-attempts 2 -q', 'echo oops >&2; exit 1'));
    expect(result).toMatchObject({ status: 1, stderr: 'oops\noops\n' });
  });

  test.each([
    ['--retry-on 1,2', 3],
    ['--retry-on 1 --retry-on 2,3', 4],
    ['--stop-on 5,2', 2],
  ])('%s stops at status %i', async (flags, status) => {
    const result = await workspace().dasi(...run(flags, 'exit $DASI_ATTEMPT'));
    expect(result.status).toBe(status);
    expect(result.stderr).toContain('that is not retried');
  });

  test('a crash is retried, and reported as a shell would', async () => {
    const result = await workspace().dasi(...run('--max-attempts 2', 'kill -KILL $$'));
    expect(result.status).toBe(137);
    expect(result.stderr).toContain('attempt 2 of 2 was killed by SIGKILL');
  });

  test('many of them use up no descriptors, on a stdin that never closes', async () => {
    const { start } = workspace();
    const line = 'ulimit -n 64; exec "$NODE" "$BIN" "$@"';
    const args = run(
      '-q --max-attempts 70 --max-delay 0',
      'echo; echo >&2; test $DASI_ATTEMPT = 70',
    );
    expect(await start('sh', ['-c', line, 'sh', ...args]).ended).toMatchObject({
      status: 0,
      stderr: '\n'.repeat(70),
    });
  });
});

describe('patterns', () => {
  const ANSWERS = 'set -- 503 429 404 500; shift $((DASI_ATTEMPT - 1)); printf "code $1"';

  describe.each(['', '>&2'])('on output sent "%s"', (redirection) => {
    test.each([
      ['--retry-on-output 503|429', 3, 'its output does not match --retry-on-output'],
      ['--retry-on-output 50. --retry-on-output 4..$', 4, 'no attempts are left'],
      ['--stop-on-output 40[34]', 3, 'its output matches --stop-on-output'],
      ['--retry-on-output code --stop-on-output 429', 2, 'its output matches --stop-on-output'],
      ['--retry-on-output 503 --retry-on 2', 3, 'its output does not match --retry-on-output'],
      ['--stop-on-output (?i)CODE.429', 2, 'its output matches --stop-on-output'],
      ['--retry-on-output code --stop-on 2', 2, 'that is not retried'],
    ])('%s stops at attempt %i', async (flags, last, reason) => {
      const script = `${ANSWERS} ${redirection}; exit $DASI_ATTEMPT`;
      const result = await workspace().dasi(...run(`--max-attempts 4 --stream ${flags}`, script));
      expect(result.status).toBe(last);
      expect(result.stderr).toContain(`exited with ${last}; ${reason}\n`);
      expect((redirection ? result.stderr : result.stdout).match(/code \d+/g)).toHaveLength(last);
    });
  });

  test('see stdout that is held or thrown away', async () => {
    const line = `dasi run -q --base-delay 0 --stop-on-output 429 sh -c '${ANSWERS}; exit $DASI_ATTEMPT'`;
    const result = await workspace().shell(`${line} > /dev/null; echo $?; ${line} > out; cat out`);
    expect(result).toMatchObject({ stdout: '2\ncode 429', stderr: '' });
  });

  test('see the last line, though the reader is behind', async () => {
    const script = 'head -c 100000 /dev/zero; echo 404; echo > go; exit 1';
    const line = `dasi run --stream --stop-on-output 404 sh -c '${script}' |
      { until test -e go; do sleep 0.05; done; sleep 0.3; wc -c; }`;
    const result = await workspace().shell(line);
    expect(Number(result.stdout)).toBe(100_004);
    expect(result.stderr).toMatch(/^dasi: attempt 1 .* matches --stop-on-output\n$/);
  });

  test('never turn a success into a failure', async () => {
    const result = await workspace().dasi(
      ...run('--retry-on-output a --stop-on-output a', 'echo a'),
    );
    expect(result).toMatchObject({ status: 0, stdout: 'a\n', stderr: '' });
  });

  test('a timeout needs no match, but stops at one that says so', async () => {
    const flags = '--attempt-timeout 1s --retry-on-output 503 --stop-on-output 401';
    const result = await workspace().dasi(
      ...run(flags, 'test $DASI_ATTEMPT = 1 || echo 401 >&2; sleep 600'),
    );
    expect(result.status).toBe(124);
    expect(result.stderr).toMatch(/1 of 8 timed out; retrying.*timed out; its output matches/s);
  });

  test('leave a background process both its streams', async () => {
    const { launch, path } = workspace();
    const script = '(until test -e go; do sleep 0.05; done; echo out; echo err >&2) &';
    const { child, ended } = launch(run('--stop-on-output x', script));
    await once(child, 'exit');
    writeFileSync(path('go'), '');
    expect(await ended).toMatchObject({ status: 0, stdout: 'out\n', stderr: 'err\n' });
  });
});

describe('starting', () => {
  test('arguments arrive as they are, with or without --', async () => {
    const args = ['a b', '"c\'', '$HOME', '*', '', '--quiet', '--', '; exit 3', '다시\n'];
    for (const separator of [['--'], []]) {
      const result = await workspace().dasi('run', ...separator, 'printf', '[%s]', ...args);
      expect(result.stdout).toBe(args.map((arg) => `[${arg}]`).join(''));
    }
  });

  test.each(['--', ''])('flags mean the same in each spelling, before "%s"', async (separator) => {
    const flags =
      '-q --base-delay=1ms --max-attempts 1 --max-attempts=9 --retry-on 1 --retry-on=2,3';
    const line = `dasi run ${flags} --stream ${separator} sh -c 'echo ran; exit $DASI_ATTEMPT'`;
    expect(await workspace().shell(line)).toMatchObject({
      status: 4,
      stdout: 'ran\n'.repeat(4),
      stderr: '',
    });
  });

  test("arguments never appear in dasi's lines", async () => {
    const { dasi } = workspace();
    const failed = await dasi('run', '--max-attempts', '2', '--', 'false', 'hunter2');
    const quoted = await dasi('run', '--', 'curl -u me:hunter2');
    expect(quoted.stderr).toContain('use sh -c');
    expect(failed.stderr + quoted.stderr).not.toContain('hunter2');
  });

  test.each([
    ['no-such-command', 127, 'command not found'],
    ['', 127, 'command not found'],
    ['./plain', 126, 'permission denied'],
    ['./plain/below', 126, 'not a directory'],
  ])('"%s" exits %i at once', async (program, status, reason) => {
    const { dasi, path } = workspace();
    writeFileSync(path('plain'), '');
    expect(await dasi('run', '--backoff', '1h', '--', program)).toMatchObject({
      status,
      stderr: `dasi: ${program}: ${reason}\n`,
    });
  });

  test('needs no other program on PATH', async () => {
    const { launch, path } = workspace();
    mkdirSync(path('bin'));
    symlinkSync('/bin/sh', path('bin/sh'));
    const args = run('', 'echo $DASI_ATTEMPT; test $DASI_ATTEMPT = 2');
    const result = await launch(args, { env: { PATH: path('bin') } }).ended;
    expect(result).toMatchObject({ status: 0, stdout: '2\n' });
  });
});

describe('timeouts', () => {
  test('are retried whatever the filter on exit codes, and end in 124', async () => {
    const flags = '--attempt-timeout 100ms --max-attempts 2 --retry-on 7 --stop-on 124,143';
    const result = await workspace().dasi(...run(flags, 'sleep 600'));
    expect(result.status).toBe(124);
    expect(result.stderr).toContain('attempt 2 of 2 timed out');
  });

  test('a command that exits 0 when told to stop has still timed out', async () => {
    const script = 'trap "exit 0" TERM; echo half; sleep 600 & wait';
    const result = await workspace().dasi(...run('--total-timeout 1s', script));
    expect(result).toMatchObject({ status: 124, stdout: '' });
    expect(result.stderr).toContain('attempt 1 timed out; no time is left');
  });

  test('a wait that cannot fit is not begun, and is a timeout too', async () => {
    const flags = '--total-timeout 1h --min-delay 2h';
    const result = await workspace().dasi(...run(flags, 'exit 9'));
    expect(result.status).toBe(124);
    expect(result.stderr).toContain('attempt 1 exited with 9; no time is left');
  });
});

describe('what a command leaves running', () => {
  const DEAF = `sh -c 'trap "" TERM; echo $$ > pid; while :; do sleep 1; done'`;
  const UNTIL_UP = 'until test -s pid; do sleep 0.05; done';
  /** The second attempt prints the state of what the first one started. */
  const thenLook = (first: string) =>
    `if test -s pid; then ${ps} -o stat= -p $(cat pid) | grep -v Z; exit 0; fi; ${first}`;

  test.each([
    ['a grandchild', `${DEAF} & wait`],
    ['an orphan', `(${DEAF} &); sleep 600`],
    ['one without an environment', `env -i ${DEAF} & wait`],
    ['one in a group of its own', `bash -mc '"$@" & wait' bash ${DEAF}`],
  ])('%s that ignores TERM is killed before the attempt after a timeout', async (_, script) => {
    const flags = '--attempt-timeout 1s --kill-after 100ms';
    const result = await workspace().dasi(...run(flags, thenLook(script)));
    expect(result).toMatchObject({ status: 0, stdout: '' });
    expect(result.stderr).toContain('timed out');
  });

  test('after a plain failure too, with KILL 5 s behind TERM', async () => {
    const began = performance.now();
    const result = await workspace().dasi(...run('', thenLook(`${DEAF} & ${UNTIL_UP}; exit 1`)));
    expect(result).toMatchObject({ status: 0, stdout: '' });
    expect(performance.now() - began).toBeGreaterThan(5000);
  });

  test("the rest of dasi's process group is left alone", async () => {
    const line = `(sleep 600 >/dev/null 2>&1 & echo $! > pid); dasi run --max-attempts 1 false`;
    const { shell, read } = workspace();
    expect(await shell(line)).toMatchObject({ status: 1 });
    expect(isRunning(read('pid').trim())).toBe(true);
  });

  test('after a success it lives on, keeps its stdout, and does not hold dasi up', async () => {
    const { launch, path } = workspace();
    const script = '(until test -e go; do sleep 0.05; done; echo late) & echo early';
    const { child, ended } = launch(run('', script));
    await once(child, 'exit');
    writeFileSync(path('go'), '');
    expect(await ended).toMatchObject({ status: 0, stdout: 'early\nlate\n' });
  });

  test('ps, which is asked outside Linux, gives the same facts', async () => {
    const { child } = workspace().start('sleep', ['600'], { env: { MARK: 'abc' } });
    await once(child, 'spawn');
    const entry = listFromPs().find(({ pid }) => pid === child.pid);
    expect(entry).toMatchObject({ parent: process.pid, group: child.pid });
    expect([entry?.hasVariable('MARK=abc'), entry?.hasVariable('MARK=x')]).toEqual([true, false]);
  });
});

describe('interrupts', () => {
  /** Notes each signal, takes a moment to clean up, and claims success. */
  const LISTENER = `
    const { appendFileSync } = require('node:fs');
    for (const name of ['SIGINT', 'SIGTERM', 'SIGHUP']) {
      process.on(name, () => {
        appendFileSync('heard', name + '\\n');
        setTimeout(process.exit, 500);
      });
    }
    console.log('half');
    appendFileSync('pid', process.pid + '\\n');
    setInterval(() => {}, 1000);`;

  describe.each(['SIGINT', 'SIGTERM', 'SIGHUP'] as const)('%s', (signal) => {
    test.each(['dasi', 'its group'])('sent to %s reaches the command once', async (target) => {
      const { launch, line, read } = workspace();
      const dasi = launch(['run', '--kill-after', '1m', '--', process.execPath, '-e', LISTENER]);
      const pid = await line('pid');
      await waitFor('the watch on the group', () =>
        execFileSync('pgrep', ['-P', `${dasi.child.pid}`, 'cat']),
      );
      if (target === 'dasi') dasi.child.kill(signal);
      else dasi.signalGroup(signal);
      expect(await dasi.ended).toMatchObject({ signal, stdout: '', stderr: dropped(5, 1) });
      expect([read('heard'), read('pid')]).toEqual([`${signal}\n`, `${pid}\n`]);
    });

    test('ends a wait', async () => {
      const { launch, read } = workspace();
      const { child, seen, ended } = launch(run('--min-delay 1h', 'echo ran >> runs; exit 1'));
      await waitFor('the wait', () => seen.stderr.includes('retrying'));
      child.kill(signal);
      expect(await ended).toMatchObject({ signal });
      expect(read('runs')).toBe('ran\n');
    });
  });

  test.each([
    ['a background job, which ignores INT', '1h', 'sleep 600 & echo $! > pid; wait'],
    ['a command that ignores everything', '100ms', 'trap "" INT TERM; echo $$ > pid; sleep 600'],
  ])('stop %s', async (_, grace, script) => {
    const { launch, line } = workspace();
    const { child, ended } = launch(run(`--kill-after ${grace}`, script));
    const pid = await line('pid');
    child.kill('SIGINT');
    expect(await ended).toMatchObject({ signal: 'SIGINT' });
    expect(isRunning(pid)).toBe(false);
  });

  test.each([
    ['held output', '', 'head -c 20000000 /dev/zero'],
    ['live output', '--stream --stop-on-output x', 'head -c 20000000 /dev/zero'],
  ])('are obeyed while %s waits for a reader that has stalled', async (_, flags, script) => {
    const { child } = workspace().launch(run(flags, script));
    await once(child.stdout?.removeAllListeners('data').pause() as never, 'readable');
    child.kill('SIGINT');
    expect(await once(child, 'exit')).toEqual([null, 'SIGINT']);
  });

  test('during a wait leave the last report in its file', async () => {
    const { start, read } = workspace();
    const args = ['-c', 'exec "$NODE" "$BIN" "$@" > out', 'sh'];
    const dasi = start('sh', [...args, ...run('--min-delay 1h', 'echo report; exit 1')]);
    await waitFor('the wait', () => dasi.seen.stderr.includes('retrying'));
    dasi.child.kill('SIGTERM');
    expect(await dasi.ended).toMatchObject({ signal: 'SIGTERM' });
    expect(read('out')).toBe('report\n');
  });

  test('a command that dies of INT by itself is not retried', async () => {
    const result = await workspace().dasi(...run('-q', 'echo ran >&2; kill -INT $$'));
    expect(result).toMatchObject({ signal: 'SIGINT', stderr: 'ran\n' });
  });

  test('KILL to the group, as CI sends it, takes the command along and leaves no file', async () => {
    const { launch, line, path } = workspace();
    mkdirSync(path('tmp'));
    const script = 'head -c 1000000 /dev/zero; echo $$ > pid; sleep 600';
    const { signalGroup } = launch(run('', script), { env: { TMPDIR: path('tmp') } });
    const pid = await line('pid');
    signalGroup('SIGKILL');
    await waitFor('its death', () => !isRunning(pid));
    expect(readdirSync(path('tmp'))).toEqual([]);
  });
});

describe('stdin', () => {
  test.each([
    ['a pipe', 'cat data | dasi "$@"'],
    ['a file', 'dasi "$@" < data'],
  ])('from %s is replayed whole, however much earlier attempts read', async (_, line) => {
    const script = `case $DASI_ATTEMPT in
      1) exit 1;; 2) head -c 300000 > /dev/null; exit 1;; 3) cmp - data && exit 1;; 4) cat;; esac`;
    const result = await workspace().shell(
      `head -c 5000000 /dev/urandom > data; set -- run -q --base-delay 1ms sh -c '${script}'
      ${line} | cmp - data`,
    );
    expect(result).toMatchObject({ status: 0, stdout: '', stderr: '' });
  });

  test('that never closes holds nothing up, and what comes late is not lost', async () => {
    const script = 'read a; test $DASI_ATTEMPT = 1 && exit 1; read b; echo $a $b';
    const { child, seen, ended } = workspace().launch(run('', script));
    child.stdin?.write('early\n');
    await waitFor('a retry', () => seen.stderr);
    child.stdin?.write('late\n');
    expect(await ended).toMatchObject({ status: 0, stdout: 'early late\n' });
  });

  test('that is endless is read no faster than the command reads it', async () => {
    // The limit on a file's size would stop a spool that ran ahead.
    const result = await workspace().shell('ulimit -f 4000; "$NODE" "$BIN" run sleep 1 < <(yes)');
    expect(result).toMatchObject({ status: 0, stderr: '' });
  });

  test.each([
    ['a pipe', 'seq 5 |', ''],
    ['a file', 'seq 5 > in;', '< in'],
  ])('from %s is left where the last attempt stopped', async (_, before, after) => {
    const script = 'test $DASI_ATTEMPT = 1 && cat && exit 1; read a; echo got $a';
    const line = `${before} { read a; dasi run -q --base-delay 0 sh -c '${script}'; cat; } ${after}`;
    expect(await workspace().shell(line)).toMatchObject({ stdout: 'got 2\n3\n4\n5\n', stderr: '' });
  });

  test.each([
    ['is endless', 'yes | { dasi run -q sleep 0.5; :; }'],
    ['is a socket', 'dasi run -q sleep 0.5; :'],
  ])('that %s cannot be put back, and dasi says so', async (_, line) => {
    const { child, ended } = workspace().start('bash', [
      '--norc',
      '-c',
      `dasi() { "$NODE" "$BIN" "$@"; }; ${line}`,
    ]);
    child.stdin?.end('unread\n');
    expect((await ended).stderr).toMatch(/^dasi: took \d+ bytes from stdin .* < \/dev\/null\n$/);
  });

  test('that a job in the background shares is put back with a warning', async () => {
    const job = 'sleep 600 <&0 &> /dev/null &';
    const line = `seq 3 | { ${job} "$NODE" "$BIN" run -q sleep 0.5; cat; }`;
    const result = await workspace().shell(line);
    expect(result.stdout).toBe('1\n2\n3\n');
    expect(result.stderr).toMatch(/^dasi: took 6 bytes .* too late for another reader/);
  });

  test('named pipes, which are used outside Linux, carry bytes and end', () => {
    const [first, second] = openFifos(2).map(({ read, write }, at) => {
      writeFileSync(write, `pipe ${at}`);
      closeSync(write);
      const text = readFileSync(read, 'utf8');
      closeSync(read);
      return text;
    });
    expect([first, second]).toEqual(['pipe 0', 'pipe 1']);
  });

  test('can be opened by name, and so can stdout', async () => {
    const script = 'echo first; sleep 0.2; cat /dev/stdin > /dev/stdout';
    const result = await workspace().shell(`echo second | dasi run sh -c '${script}'`);
    expect(result).toMatchObject({ status: 0, stdout: 'first\nsecond\n' });
  });
});

describe('stdout', () => {
  const HALF_THEN_WHOLE = 'printf "half "; test $DASI_ATTEMPT = 2 && echo whole';

  test("is the successful attempt's alone, and a failed one's is only counted", async () => {
    expect(await workspace().dasi(...run('--jitter none', HALF_THEN_WHOLE))).toMatchObject({
      stdout: 'half whole\n',
      stderr: `dasi: attempt 1 of 8 exited with 1; retrying in 1ms\n${dropped(5, 1)}`,
    });
  });

  test('is empty in a pipe when no attempt succeeds, which even --quiet mentions', async () => {
    const result = await workspace().dasi(...run('-q --max-attempts 2', 'echo no; exit 1'));
    expect(result).toMatchObject({ stdout: '', stderr: dropped(3, 2) });
  });

  test.each([
    ['fails', '--max-attempts 3', 'exit 1', '3'],
    ['is not retried', '--stop-on 2', 'exit $DASI_ATTEMPT', '2'],
    ['times out', '--total-timeout 2s', 'sleep 600', '1'],
    ['leaves no time', '--total-timeout 1h --min-delay 2h', 'exit 1', '1'],
  ])("in a file is the last attempt's, when that %s", async (_, flags, ending, last) => {
    const { shell, read } = workspace();
    const script = `echo $DASI_ATTEMPT; ${ending}`;
    const { stderr } = await shell(`dasi run -q --base-delay 0 ${flags} sh -c '${script}' > out`);
    expect([read('out'), stderr]).toEqual([`${last}\n`, '']);
  });

  test('with no reader is not tried again', async () => {
    const script = 'until test -e go; do sleep 0.05; done; exit 1';
    const { launch, path } = workspace();
    const { child, ended } = launch(run('--stream', script));
    await once(child.stdout?.destroy() as never, 'close');
    writeFileSync(path('go'), '');
    expect((await ended).stderr).toBe('dasi: attempt 1 of 8 exited with 1; its reader has left\n');
  });

  test("with a reader is tried again after a SIGPIPE of the command's own", async () => {
    const script = 'test $DASI_ATTEMPT = 1 && kill -PIPE $$; echo a';
    const result = await workspace().shell(`dasi run -q --stream sh -c '${script}' | cat`);
    expect(result).toMatchObject({ status: 0, stdout: 'a\n' });
  });

  test('that is thrown away stays out of stderr, and needs no disk', async () => {
    const line = `TMPDIR=missing dasi run -q --base-delay 0 -- sh -c 'echo secret; exit 3' > /dev/null`;
    expect(await workspace().shell(line)).toMatchObject({ status: 3, stderr: '' });
  });

  test("with --stream is every attempt's", async () => {
    const result = await workspace().dasi(...run('--stream', HALF_THEN_WHOLE));
    expect(result.stdout).toBe('half half whole\n');
  });

  test.each([
    ['stdout', '--stream', 'echo now; sleep 600'],
    ['stderr', '', 'echo now >&2; sleep 600'],
  ] as const)('%s arrives while the command runs, given "%s"', async (name, flags, script) => {
    const { seen } = workspace().launch(run(flags, script));
    expect(await waitFor('output', () => seen[name])).toBe('now\n');
  });

  test('is complete in a file when dasi exits, though the pipe is held open', async () => {
    const script = 'sleep 600 & head -c 3000000 /dev/zero';
    const line = `dasi run sh -c '${script}' > out 2>&1; wc -c < out`;
    expect(Number((await workspace().shell(line)).stdout)).toBe(3_000_000);
  });

  test('whose reader leaves early ends dasi quietly', async () => {
    const result = await workspace().shell('dasi run seq 1000000 | head -1');
    expect(result).toMatchObject({ status: 141, stdout: '1\n', stderr: '' });
  });

  test('a closed stderr does not stop the retries', async () => {
    const { child, ended } = workspace().launch(
      run('', 'echo $DASI_ATTEMPT; test $DASI_ATTEMPT = 4'),
    );
    child.stderr?.destroy();
    expect(await ended).toMatchObject({ status: 0, stdout: '4\n' });
  });
});

describe('the spool', () => {
  test.each([
    ['output', 'dasi run head -c 3000000 /dev/zero'],
    ['input', `dasi run sh -c 'cat > /dev/null && echo > done' < <(head -c 3000000 /dev/zero)`],
  ])('when full of %s, fails the run without passing a part for the whole', async (_, line) => {
    const { shell, read } = workspace();
    const result = await shell(`ulimit -f 1000; ${line}`);
    expect(result).toMatchObject({ status: 125, stdout: '' });
    expect(result.stderr).toContain('set TMPDIR');
    expect(read('done')).toBe('');
  });

  test.each(['', '--retry-on-output 503'])('keeps memory flat, given "%s"', async (flags) => {
    const { launch } = workspace();
    const size = 400_000_000;
    const { child } = launch(run(flags, `head -c ${size} /dev/zero`), {
      stdio: ['ignore', 'pipe', 'inherit'],
    });
    // Unread, the output keeps dasi alive just after all of it has been spooled.
    await once(child.stdout?.removeAllListeners('data').pause() as never, 'readable');
    const resident = 1024 * Number(execFileSync(ps, ['-o', 'rss=', '-p', `${child.pid}`]));
    expect(resident).toBeLessThan(size / 2);
  });
});
