import { mkdirSync, writeFileSync } from 'node:fs';
import { describe, expect, test } from 'vitest';
import { requireProgram } from '../support/install.ts';
import { workspace } from './workspace.ts';

requireProgram('flock');
requireProgram('make');

/** Holds a script until a file appears, so that a habit which depends on order needs no clock. */
const AWAIT = 'until test -s go; do sleep 0.05; done';

/**
 * Lines of bash in which `$RUN` is nothing, or `dasi run`; and what each prints. `$STREAM` adds
 * `--stream`, for a command whose reader cannot wait for it to end.
 */
const HABITS: [name: string, script: string, stdout: string][] = [
  // stdin
  ['a loop over a file', 'seq 3 > in; while read n; do $RUN echo $n; done < in', '1\n2\n3\n'],
  ['a loop over a pipe', 'seq 3 | while read n; do $RUN echo $n; done', '1\n2\n3\n'],
  ['a loop over a here-string', `while read n; do $RUN echo $n; done <<< $'1\\n2'`, '1\n2\n'],
  ['a loop over a substitution', 'while read n; do $RUN echo $n; done < <(seq 2)', '1\n2\n'],
  [
    'a loop over a named pipe',
    'mkfifo in; seq 2 > in & while read n; do $RUN echo $n; done < in',
    '1\n2\n',
  ],
  [
    'a loop whose command reads a line too',
    `seq 4 | while read a; do $RUN sh -c 'read b; echo $0 $b' $a; done`,
    '1 2\n3 4\n',
  ],
  [
    'a loop whose command fails',
    'seq 2 | while read n; do $RUN false || echo failed $n; done',
    'failed 1\nfailed 2\n',
  ],
  [
    'a pipe whose writer is still there',
    `{ seq 2; ${AWAIT}; echo 3; } | { $RUN sleep 0.2; echo > go; cat; }`,
    '1\n2\n3\n',
  ],
  [
    'a pipe whose writer keeps writing',
    'for n in $(seq 150); do echo $n; sleep 0.005; done | { $RUN true; $RUN true; cmp - <(seq 150); } && echo whole',
    'whole\n',
  ],
  [
    'more input than a pipe holds',
    'seq 200000 | { $RUN sleep 0.2; $RUN true; cmp - <(seq 200000); } && echo whole',
    'whole\n',
  ],
  [
    'a script piped to bash',
    `printf '$RUN echo a\\n$RUN echo b\\nexit 3\\n' | bash; echo $?`,
    'a\nb\n3\n',
  ],
  ['a script on stdin', `printf '$RUN echo a\\necho b\\n' > in; bash < in`, 'a\nb\n'],
  [
    'a header, then the rest',
    'seq 4 > in; { read a; $RUN head -1; echo -; cat; } < in',
    '2\n-\n3\n4\n',
  ],
  [
    'the end of a large file',
    '{ head -c 20000000 /dev/zero; echo end; } > in; { $RUN head -c 20000000 > /dev/null; $RUN cat; cat; } < in',
    'end\n',
  ],
  ['a file that is still a file', 'echo abc > in; $RUN stat -Lc %s /dev/stdin < in', '4\n'],
  ['endless answers', `yes | $RUN sh -c 'read a; echo $a'; echo \${PIPESTATUS[1]}`, 'y\n0\n'],
  ['a closed stdin', '$RUN echo a <&-', 'a\n'],
  ['xargs', 'seq 2 | xargs -n1 $RUN echo', '1\n2\n'],

  // Other descriptors
  ['a lock on a descriptor', '{ $RUN flock -n 9; flock -n lock true; echo $?; } 9> lock', '1\n'],
  ['a third stream', `$RUN sh -c 'echo a >&3; echo b >&7' 3>&1 7> out; cat out`, 'a\nb\n'],
  ['a pipe on descriptor 3', `$RUN sh -c 'cat <&3' 3< <(echo a)`, 'a\n'],
  ['a descriptor that bash picks', 'exec {fd}> out; $RUN bash -c "echo a >&$fd"; cat out', 'a\n'],
  ['process substitution', '$RUN cat <(echo a) <(echo b)', 'a\nb\n'],
  [
    'no descriptor but those given',
    `echo | $RUN sh -c 'ls -v /proc/$$/fd; :' 4< /dev/null 17< /dev/null | awk '$1 < 32' | xargs`,
    '0 1 2 4 17\n',
  ],
  [
    "make's jobserver",
    `printf 'all:\\n\\t+@$(RUN) $(MAKE) -s a b\\na:\\n\\t@${AWAIT}; echo a\\nb:\\n\\t@echo > go\\n' > Makefile; timeout 60 make -sj4`,
    'a\n',
  ],

  // stdout and stderr
  [
    'capturing an answer',
    `a=$($RUN sh -c 'echo a; echo b >&2' 2> err); echo $a; cat err`,
    'a\nb\n',
  ],
  ['bytes that are not text', `printf '\\377\\0\\r' | $RUN cat | od -An -tx1`, ' ff 00 0d\n'],
  ["a failure's report", `$RUN sh -c 'echo a; exit 3' > out; echo $?; cat out`, '3\na\n'],
  ['appending a report', `echo a > out; $RUN sh -c 'echo b; exit 1' >> out; cat out`, 'a\nb\n'],
  ['a file for several commands', '{ echo a; $RUN echo b; echo c; } > out; cat out', 'a\nb\nc\n'],
  [
    'one log for both, in order',
    `$RUN sh -c 'echo a; echo b >&2; echo c' > log 2>&1; cat log`,
    'a\nb\nc\n',
  ],
  [
    'a log that is live',
    `$RUN sh -c 'echo a; ${AWAIT}' 2>&1 | { read a; echo $a | tee go; cat; }`,
    'a\n',
  ],
  [
    'a log that outlasts KILL',
    `set -m; $RUN sh -c 'echo a; sleep 600' > go 2>&1 & set +m; ${AWAIT}; { kill -KILL -$!; wait; } 2> /dev/null; cat go`,
    'a\n',
  ],
  [
    'a report that outlasts TERM',
    `$RUN sh -c 'echo a; echo > go; exec sleep 600' > out & ${AWAIT}; kill $!; wait $! 2> /dev/null; echo $?; cat out`,
    '143\na\n',
  ],
  ['a slow reader', `$RUN seq 200000 2>&1 | { sleep 0.3; wc -l; }`, '200000\n'],
  ['head', `$RUN seq 300000 | head -1; echo \${PIPESTATUS[0]}`, '1\n141\n'],
  [
    'head on a stream',
    `$STREAM sh -c 'echo ran >> runs; exec yes' | head -1; echo \${PIPESTATUS[0]}; cat runs`,
    'y\n141\nran\n',
  ],
  [
    'head on a log, through a shell',
    `$RUN sh -c 'echo ran >> runs; yes; exit $?' 2>&1 | head -1; echo \${PIPESTATUS[0]}; cat runs`,
    'y\n141\nran\n',
  ],
  [
    'head on a program that catches SIGPIPE',
    `$STREAM sh -c 'echo ran >> runs; trap "" PIPE; yes 2> /dev/null' | head -1; cat runs`,
    'y\nran\n',
  ],
  [
    'head on stderr',
    `$RUN sh -c 'echo ran >> runs; exec yes >&2' 2>&1 > /dev/null | head -1; cat runs`,
    'y\nran\n',
  ],

  // Status, signals and surroundings
  ['a condition', 'if $RUN false; then echo a; else echo $?; fi', '1\n'],
  ['set -e', `(set -e; $RUN sh -c 'exit 7'; echo a); echo $?`, '7\n'],
  ['a missing command', '$RUN no-such-command 2> /dev/null; echo $?', '127\n'],
  ['a script with no #! line', 'echo echo a > job; chmod +x job; $RUN ./job', 'a\n'],
  [
    'variables, folder and umask',
    `cd /; umask 27; A='a b' $RUN sh -c 'echo $A $PWD; umask'`,
    'a b /\n0027\n',
  ],
  [
    'a file whose name is not UTF-8',
    String.raw`echo a > $'caf\351'; echo b > $'caf\350'; $RUN cat $'caf\351' -- $'caf\350'`,
    'a\nb\n',
  ],
  [
    'every byte, in an argument and in a variable',
    String.raw`printf -v A "$(printf '\\%o' $(seq 255) 10)"; export A; cmp <(printf %s "$A" é '' "$A") <($RUN sh -c 'printf %s "$@" "$A" $DASI_SCRIPT' sh "$A" é '') && echo same`,
    'same\n',
  ],
  ['timeout around it', 'timeout 1 $RUN sleep 600; echo $?', '124\n'],
  ...['USR1', 'USR2'].map((name): [string, string, string] => [
    `${name}, which is for the command`,
    `$RUN sh -c 'trap "echo heard; exit" ${name}; echo > go; while :; do sleep 0.05; done' & ${AWAIT}; kill -${name} $!; wait`,
    'heard\n',
  ]),
];

/** Under a pattern, all output goes through dasi, which is another path. */
const WRAPPERS = {
  bare: undefined,
  'dasi run': '',
  'dasi run with a pattern': '--stop-on-output never',
};

describe.each(HABITS)('%s', (_, script, stdout) => {
  test.each(Object.entries(WRAPPERS))('%s', async (_, flags) => {
    const { start, path } = workspace();
    mkdirSync(path('bin'));
    writeFileSync(path('bin/dasi'), '#!/bin/sh\nexec "$NODE" "$BIN" "$@"\n', { mode: 0o755 });
    const run = `${path('bin/dasi')} run -q --max-attempts 2 --base-delay 0 ${flags}`;
    const env =
      flags === undefined
        ? { RUN: '', STREAM: '' }
        : { RUN: `${run} --`, STREAM: `${run} --stream --` };
    const { ended } = start('bash', ['-c', script], { env, stdio: ['ignore', 'pipe', 'pipe'] });
    expect(await ended).toEqual({ status: 0, signal: null, stdout, stderr: '' });
  });
});
