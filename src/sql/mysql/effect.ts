import type { Effect } from '../dialect.ts';
import { isPlainDml, past, pastEscaped, type Syntax, splitStatements } from '../scan.ts';

const SYNTAX: Syntax = {
  opener: /--(?=\s)|#|\/\*(M?!\d*)?|['"`]/gi,
  endOf(opener, sql, from) {
    if (opener === '--' || opener === '#') return past('\n', sql, from);
    if (opener === '/*') return past('*/', sql, from);
    if (opener === '`') return past(opener, sql, from);
    // The server runs what is inside `/*! … */`.
    return opener.length > 1 ? from : pastEscaped(opener, sql, from);
  },
};

/** The first that matches decides. What is not known to be harmless counts as opaque. */
const EFFECTS: [RegExp, Effect][] = [
  [/^(begin(\s+work)?$|start\s+transaction\b|commit\b|xa\b)/i, 'control'],
  [/^rollback\b(?!\s+(work\s+)?to\b)|^set\b.*\bautocommit\s*:?=/is, 'control'],
  // The name of this variable was quoted, so it could be autocommit.
  [/^set\b(.*[,.]|\s+(session|local|@@))?\s*:?=/is, 'opaque'],
  [/^set\s+(password|default\s+role|statement)\b/i, 'opaque'],
  [/^(\(|(select|insert|update|delete|replace|with|values|table|do|load\s+data)\b)/i, 'atomic'],
  [
    /^(set|show|explain|describe|use|savepoint|release|rollback|prepare|deallocate|kill)\b/i,
    'atomic',
  ],
  [/^(create|drop)\s+(or\s+replace\s+)?temporary\b|^drop\s+prepare\b/i, 'atomic'],
  [/^(create|alter|drop|rename|truncate|grant|revoke|lock|flush|optimize|repair)\b/i, 'committing'],
];

export function effectOf(sql: string): Effect {
  if (isPlainDml(sql)) return 'atomic';
  const statements = splitStatements(sql, SYNTAX);
  // The first that is not atomic speaks for the rest, which may be the body of a procedure.
  for (const statement of statements) {
    const effect = EFFECTS.find(([pattern]) => pattern.test(statement))?.[1] ?? 'opaque';
    if (effect !== 'atomic') return effect;
  }
  return statements.length > 1 ? 'piecemeal' : 'atomic';
}
