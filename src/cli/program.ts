import { Command, InvalidArgumentError } from 'commander';
import manifest from '../../package.json' with { type: 'json' };
import { COUNT, type Rule } from '../retry/rules.ts';
import { checked, type Flag, kebabCase, SCHEDULE_FLAGS } from './flags.ts';
import { runCommand } from './run/command.ts';
import { RUN_FLAGS } from './run/flags.ts';

const SEED: Rule = [Number.isSafeInteger, 'a whole number'];

/** Has commander name the flag whose value `parse` refuses. */
function complaining(parse: (text: string, earlier?: unknown) => unknown): typeof parse {
  return (text, earlier) => {
    try {
      return parse(text, earlier);
    } catch (error) {
      throw new InvalidArgumentError((error as Error).message);
    }
  };
}

function withFlags(command: Command, own: Flag[] = []): Command {
  for (const [heading, flags] of Object.entries({ Schedule: SCHEDULE_FLAGS, Options: own })) {
    command.optionsGroup(`${heading}:`);
    for (const { name, short, value, help } of flags) {
      const names = `${short ? `-${short}, ` : ''}--${kebabCase(name)}`;
      if (value) command.option(`${names} <${value.kind}>`, help, complaining(value.parse));
      else command.option(names, help);
    }
  }
  return command;
}

function examples(...lines: string[]): string {
  return `\nA duration needs its unit: ms, s, m, h or d.\n\nExamples:\n  ${lines.join('\n  ')}`;
}

/** The whole command line. `plan` and `simulate` are loaded only when they are used. */
export function createProgram(): Command {
  const program = new Command('dasi')
    .description('Retry a command, preview a schedule, or compare strategies in a simulation.')
    .version(manifest.version)
    .enablePositionalOptions()
    .exitOverride()
    .configureOutput({ outputError: (text, write) => write(text.replace(/^error/, 'dasi')) })
    .showHelpAfterError('(--help lists the flags, with examples)')
    .addHelpText(
      'after',
      examples(
        'dasi run --max-attempts 5 --base-delay 1s -- curl -f "$URL"',
        'dasi plan --jitter equal',
        'dasi simulate overload --html report.html',
      ),
    );

  withFlags(program.command('run'), RUN_FLAGS)
    .description('run a command until it succeeds')
    .usage('[options] -- <command> [arguments...]')
    .argument('<command>', 'the program to run; no shell is involved')
    .argument('[arguments...]', 'passed to it as they are')
    .passThroughOptions()
    .addHelpText(
      'after',
      examples(
        'dasi run --base-delay 1s --attempt-timeout 30s -- curl -f "$URL"',
        'dasi run --total-timeout 1m --max-delay 2s -- pg_isready',
        'dasi run --retry-on 255 -- ssh backup "cat > db.sql" < db.sql',
      ),
    )
    .addHelpText('after', '\nIt exits as the last attempt did, or with 124 on a timeout.')
    .action(runCommand);

  withFlags(program.command('plan'))
    .description("show each wait's range, and the total")
    .option('--json', 'print JSON, with times in milliseconds')
    .addHelpText(
      'after',
      examples('dasi plan --jitter equal', 'dasi plan --backoff 1s,5s,30s --total-timeout 5m'),
    )
    .action(async (flags) => (await import('./plan/command.ts')).planCommand(flags));

  withFlags(program.command('simulate'))
    .description('compare retry strategies against a failing dependency')
    .argument('[scenario]', 'a name or a JSON file; with neither, the names are listed')
    .option('--no-pacing', 'send each retry as soon as its wait is over')
    .option('--breaker', 'fail fast while most attempts fail')
    .option(
      '--concurrency <count>',
      'most calls at once in each process',
      complaining(checked(COUNT)),
    )
    .option('--seed <number>', 'the same seed gives the same result', complaining(checked(SEED)), 1)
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

  return program;
}
