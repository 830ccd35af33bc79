import type { Effect } from '../dialect.ts';
import { isPlainDml, past, pastEscaped, type Syntax, splitStatements } from '../scan.ts';

const SYNTAX: Syntax = {
  opener: /--[^\n\r]*|\/\*|['"]|(?<![\w$\u0080-\uffff])(e'|\$(?!\d)[\w\u0080-\uffff]*\$)/gi,
  endOf(opener, sql, from) {
    if (opener.startsWith('--')) return from;
    if (opener === '/*') return pastNestedComment(sql, from);
    return /^e/i.test(opener) ? pastEscaped("'", sql, from) : past(opener, sql, from);
  },
};

function pastNestedComment(sql: string, from: number): number {
  const mark = /\/\*|\*\//g;
  mark.lastIndex = from;
  for (let depth = 1; depth; ) {
    const found = mark.exec(sql);
    if (!found) return sql.length;
    depth += found[0] === '/*' ? 1 : -1;
  }
  return mark.lastIndex;
}

const CONTROL =
  /^(begin|start|end|abort|prepare\s+transaction|commit(?!\s+prepared)|rollback(?!\s+(prepared|(\w+\s+)?to)\b))\b/i;

/** Inside a transaction the server refuses these, or the COMMITs that they contain. */
const PIECEMEAL = /^(call|do|vacuum|cluster|reindex)\b|\bconcurrently\b/i;

/** Opens a function's body, whose END is not a COMMIT. */
const FUNCTION_BODY = /^create\b.*\bbegin\s+atomic\b(?!\s+end$)/is;

const TAKES_NO_SNAPSHOT = /^(lock|set|reset|show|savepoint|release|rollback)\b/i;

export function effectOf(sql: string): Effect {
  if (isPlainDml(sql)) return 'atomic';
  const statements = splitStatements(sql, SYNTAX);
  let isInBody = false;
  for (const statement of statements) {
    if (isInBody) isInBody = !/^end\b/i.test(statement);
    else if (CONTROL.test(statement)) return 'control';
    else isInBody = FUNCTION_BODY.test(statement);
  }
  return statements.some((statement) => PIECEMEAL.test(statement)) ? 'piecemeal' : 'atomic';
}

/** Whether `sql` starts with a statement, such as LOCK, that may need to precede every query. */
export function comesBeforeSnapshot(sql: string): boolean {
  return !isPlainDml(sql) && TAKES_NO_SNAPSHOT.test(splitStatements(sql, SYNTAX)[0] ?? '');
}
