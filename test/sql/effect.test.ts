import fc from 'fast-check';
import mysql from 'mysql2';
import pg from 'pg';
import { describe, expect, test } from 'vitest';
import { effectOf as onMysql } from '../../src/sql/mysql/effect.ts';
import { effectOf as onPostgres } from '../../src/sql/postgres/effect.ts';

const POSTGRES = {
  atomic: [
    'SELECT 1;',
    'UPDATE t SET a = 1; DELETE FROM t',
    'ALTER TABLE t ADD b int',
    'ROLLBACK TO s',
    'rollback work to savepoint s',
    'PREPARE p AS SELECT 1',
    'SELECT 1 -- ; COMMIT',
    'SELECT /* /* */ ; COMMIT */ 1',
    'SELECT $tag$ $$; COMMIT $tag$',
    "SELECT E'a''\\'; COMMIT'",
    'SELECT 1 AS "a; COMMIT"',
    'CREATE FUNCTION f() RETURNS int BEGIN ATOMIC SELECT 1; END',
    '',
  ],
  piecemeal: ['CALL p()', 'DO $$ BEGIN COMMIT; END $$', 'CREATE INDEX CONCURRENTLY i ON t (a)'],
  control: [
    'end',
    'ABORT',
    'START TRANSACTION',
    'COMMIT AND CHAIN',
    'ROLLBACK AND CHAIN',
    "PREPARE TRANSACTION 'x'",
    '-- note\n;COMMIT',
    '-- note\rCOMMIT',
    "SELECT '\\'; COMMIT",
    'SELECT a$b$, $1; COMMIT',
    'CREATE FUNCTION f() RETURNS int BEGIN ATOMIC SELECT 1; END; END',
    'CREATE PROCEDURE p() BEGIN ATOMIC END; COMMIT',
    'SELECT begin atomic FROM t; COMMIT',
  ],
};

const MYSQL = {
  atomic: [
    'REPLACE INTO t VALUES (1);',
    '(SELECT 1) UNION (SELECT 2)',
    'SET @a = 1, @b := 2',
    'ROLLBACK WORK TO s',
    'SELECT 1 # ; COMMIT',
    'SELECT "\\"; COMMIT", `;COMMIT`',
    '/* app */ UPDATE t SET autocommit = 1',
    'CREATE TEMPORARY TABLE t (a int)',
  ],
  piecemeal: ['INSERT INTO t VALUES (1); DELETE FROM t'],
  opaque: ['CALL p()', 'EXECUTE s', 'BEGIN NOT ATOMIC COMMIT; END', 'SET `autocommit` = 1', '?'],
  committing: [
    'DROP TABLE t',
    '/*!50001 ALTER TABLE t */',
    'CREATE PROCEDURE p() BEGIN COMMIT; END',
  ],
  control: ['begin work', "XA START 'x'", 'SET a = 1, autocommit=1', 'SELECT 1--1; COMMIT'],
};

describe.each([
  ['PostgreSQL', onPostgres, POSTGRES, pg.escapeLiteral],
  ['MySQL', onMysql, MYSQL, mysql.escape],
])('%s', (_, effectOf, cases, quote) => {
  const rows = Object.entries(cases).flatMap(([effect, all]) => all.map((sql) => [sql, effect]));
  test.each(rows)('%j is %s', (sql, effect) => {
    expect(effectOf(sql)).toBe(effect);
  });

  test('quoted text neither counts as a statement nor hides one', () => {
    const piece = fc.constantFrom(
      "'",
      '"',
      '`',
      '\\',
      '$$',
      '--',
      '#',
      '/*',
      '*/',
      '\n',
      ';COMMIT',
    );
    fc.assert(
      fc.property(fc.array(piece), (pieces) => {
        const select = `SELECT ${quote(pieces.join(''))}`;
        expect([effectOf(select), effectOf(`${select}; COMMIT`)]).toEqual(['atomic', 'control']);
      }),
      { seed: 1, numRuns: 2000 },
    );
  });

  test('megabytes of SQL are read to the end', () => {
    const insert = `INSERT INTO t VALUES (${quote("\\';".repeat(1e6))})${", ('a')".repeat(3e5)}`;
    expect(effectOf(`${insert}; COMMIT`)).toBe('control');
  });
});
