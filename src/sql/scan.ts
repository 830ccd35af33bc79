/** How one database writes the comments and quoted text in which a semicolon means nothing. */
export interface Syntax {
  /** Matches the start of each. Must have the `g` flag. */
  opener: RegExp;
  /** The index just past the one that `opener` began, whose content starts at `from`. */
  endOf(opener: string, sql: string, from: number): number;
}

/** The statements in `sql`, trimmed, with a space in place of each comment and quoted text. */
export function splitStatements(sql: string, { opener, endOf }: Syntax): string[] {
  let bare = '';
  let at = 0;
  opener.lastIndex = 0;
  for (let found = opener.exec(sql); found; found = opener.exec(sql)) {
    bare += `${sql.slice(at, found.index)} `;
    at = opener.lastIndex = endOf(found[0], sql, opener.lastIndex);
  }
  return (bare + sql.slice(at))
    .split(';')
    .map((statement) => statement.trim())
    .filter(Boolean);
}

/** The index just past the next `closer`. */
export function past(closer: string, sql: string, from: number): number {
  const at = sql.indexOf(closer, from);
  return at < 0 ? sql.length : at + closer.length;
}

/** The index just past the closing `quote` of text in which a backslash or doubling escapes it. */
export function pastEscaped(quote: string, sql: string, from: number): number {
  for (let at = from; at < sql.length; at++) {
    if (sql[at] === '\\' || (sql[at] === quote && sql[at + 1] === quote)) at++;
    else if (sql[at] === quote) return at + 1;
  }
  return sql.length;
}

/** Whether `sql` is plainly one statement that reads or writes rows, as nearly all are. */
export function isPlainDml(sql: string): boolean {
  return /^\s*(select|insert|update|delete|with)\s/i.test(sql) && !/;\s*\S/.test(sql);
}

/** What may come before a bracket in a read: keywords, and functions that every database has. */
const HARMLESS =
  /^(select|from|join|on|using|where|and|or|not|in|any|all|exists|as|by|having|over|filter|values|when|then|else|union|distinct|lateral|cast|count|sum|min|max|avg|coalesce|nullif|lower|upper|length|round|now|row_number|(pg_)?sleep)$/i;

/** Whether `sql` surely changes nothing. Any function that is not well known could write. */
export function isPlainRead(sql: string): boolean {
  return (
    /^\s*(select|with|show)\s/i.test(sql) &&
    !/\b(insert|(?<!for\s+)update|delete|merge|replace|into|next)\b|;\s*\S|--|#|\/\*/i.test(sql) &&
    [...sql.matchAll(/(?<![^\s(),=<>+*/-])([^\s(),=<>+*/-]+)\s*\(/g)].every(([, name = '']) =>
      HARMLESS.test(name),
    )
  );
}
