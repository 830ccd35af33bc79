import { Command, Option } from 'commander';
import manifest from '../../package.json' with { type: 'json' };
import { COUNT, SEED } from '../retry/rules.ts';
import { checked, duration, exitCodes, patterns, withScheduleFlags } from './flags.ts';
import { runCommand } from './run/command.ts';

function examples(...lines: string[]): string {
  return `\nA duration needs its unit: ms, s, m, h or d.\n\nExamples:\n  ${lines.join('\n  ')}`;
}

/** The command line. Scripts pay for the start-up of `run`, so it loads and declares nothing else. */
export function createProgram(subcommand: string | undefined): Command {
  const program = new Command('dasi')
    .description('Retry a command, preview a schedule, or compare strategies in a simulation.')
    .version(manifest.version)
    .enablePositionalOptions()
    .exitOverride()
    .configureOutput({
      // A reader that leaves, as `head` does, is no reason to crash.
      writeOut: (text) => process.stdout.on('error', () => {}).write(text),
      outputError: (text, write) => write(text.replace(/^error/, 'dasi')),
    })
    .showHelpAfterError('(--help lists the flags, with examples)')
    .addHelpText(
      'after',
      examples(
        'dasi run --max-attempts 5 --base-delay 1s -- curl -f "$URL"',
        'dasi plan --jitter equal',
        'dasi simulate overload --html report.html',
      ),
    );

  addRun(program);
  if (subcommand !== 'run') {
    addPlan(program);
    addSimulate(program);
  }
  return program;
}

function addRun(program: Command): void {
  withScheduleFlags(program.command('run'))
    .description('run a command until it succeeds')
    .usage('[options] -- <command> [arguments...]')
    .argument('<command>', 'the program to run; no shell is involved')
    .argument('[arguments...]', 'passed to it as they are')
    .passThroughOptions()
    .option('--retry-on <codes>', 'retry only these exit codes, as in 1,75', exitCodes)
    .option('--stop-on <codes>', 'never retry these exit codes', exitCodes)
    .option(
      '--retry-on-output <regex>',
      'retry only if a line of stdout or stderr matches',
      patterns,
    )
    .option(
      '--stop-on-output <regex>',
      'never retry if a line of stdout or stderr matches',
      patterns,
    )
    .addOption(
      new Option('--kill-after <duration>', 'time to stop in before KILL is sent')
        .argParser(duration)
        .default(5000, '5s'),
    )
    .option('--stream', "pass stdout on as it comes, a failed attempt's too")
    .option('-q, --quiet', 'print no line for a retry or for giving up')
    .addHelpText(
      'after',
      examples(
        'dasi run --base-delay 1s --attempt-timeout 30s -- curl -f "$URL"',
        'dasi run --total-timeout 1m --max-delay 2s -- pg_isready',
        'dasi run --retry-on 255 -- ssh backup "cat > db.sql" < db.sql',
        "dasi run --stream --stop-on-output 'E40[134]' -- npm ci",
      ),
    )
    .addHelpText('after', '\nIt exits as the last attempt did, or with 124 on a timeout.')
    .action(runCommand);
}

function addPlan(program: Command): void {
  withScheduleFlags(program.command('plan'))
    .description("show each wait's range, and the total")
    .option('--json', 'print JSON, with times in milliseconds')
    .addHelpText(
      'after',
      examples('dasi plan --jitter equal', 'dasi plan --backoff 1s,5s,30s --total-timeout 5m'),
    )
    .action(async (flags) => (await import('./plan/command.ts')).planCommand(flags));
}

function addSimulate(program: Command): void {
  withScheduleFlags(program.command('simulate'))
    .description('compare retry strategies against a failing dependency')
    .argument('[scenario]', 'a name or a JSON file; with neither, the names are listed')
    .option('--no-pacing', 'send each retry as soon as its wait is over')
    .option('--breaker', 'fail fast while most attempts fail')
    .option('--concurrency <count>', 'most calls at once in each process', checked(COUNT))
    .option('--seed <number>', 'the same seed gives the same result', checked(SEED), 1)
    .option('--json', 'print JSON, with times in milliseconds')
    .option('--html <file>', 'also write a page with charts')
    .addHelpText(
      'after',
      examples(
        'dasi simulate overload --html report.html',
        'dasi simulate blip --max-attempts 4 --breaker',
        'dasi simulate checkout.json --seed 7 --json',
      ),
    )
    .action(async (name, { pacing, ...flags }) => {
      const { simulateCommand } = await import('./simulate/command.ts');
      // Commander's default of true must not override a scenario's own pacing.
      await simulateCommand(name, pacing ? flags : { ...flags, pacing });
    });
}
